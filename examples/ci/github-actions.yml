# Runs a scenario in four shards and merges them into one verdict. Copy it to .github/workflows/,
# and set the repository variable PARITY_URL to the address of parity's .tar.gz.
name: parity

on: pull_request

permissions:
  contents: read

env:
  SCENARIO: pipeline_validation # a shipped suite, or the path of your own
  INSTALL_PARITY: |
    mkdir "$RUNNER_TEMP/parity"
    curl -fsSL "$PARITY_URL" | tar -xz --strip-components=1 -C "$RUNNER_TEMP/parity"
    echo "$RUNNER_TEMP/parity/bin" >>"$GITHUB_PATH"
  PARITY_URL: ${{ vars.PARITY_URL }}

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - name: Install parity
        run: bash -eo pipefail -c "$INSTALL_PARITY"
      # --fail-fast would stop at the first failure, and --filter '*-fp32' would run only those cases.
      - run: parity run "$SCENARIO" --shard ${{ matrix.shard }}/${{ strategy.job-total }} --out shard
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shard/result.json
          overwrite: true

  # Make this job the required check. It fails if a case fails or a shard is missing.
  verdict:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - name: Install parity
        run: bash -eo pipefail -c "$INSTALL_PARITY"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - run: parity report shards/* --out report
      # A step summary cannot show an image from a file, so its link is left out.
      - if: ${{ !cancelled() && hashFiles('report/summary.md') != '' }}
        run: grep -v '^!\[' report/summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: report
          overwrite: true
