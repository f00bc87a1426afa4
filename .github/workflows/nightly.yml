name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sweep:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        part: [sanitize, slow, layouts, alarms, replays, mutants, smollm2, damage, fuzz]
    container:
      image: debian:12
      options: --init
    env:
      CCACHE_DIR: /tmp/ccache
      CCACHE_MAXSIZE: 1G
      PARITY_CUDA: "ON"
    steps:
      - run: apt-get update -qq && apt-get install -y -qq ca-certificates git python3-venv
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # Without micromamba, PyTorch would come from PyPI with gigabytes of CUDA libraries.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache/restore@v4
        with:
          path: /tmp/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: ./dev nightly ${{ matrix.part }}
