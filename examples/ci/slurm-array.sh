#!/usr/bin/env bash
# Usage: slurm-array.sh SCENARIO OUT [SHARDS]
# Submits an array job with a task for each shard, and a job that merges them into OUT/report. It
# waits, and ends with the status of `parity report`. Run it again to finish what a time limit cut
# short. OUT must be on a shared file system. SBATCH_PARTITION and SBATCH_ACCOUNT apply as usual.
set -euo pipefail
export SCENARIO=${1:?name a scenario} OUT=${2:?name a folder for the results} SHARDS=${3:-8}
mkdir -p "$OUT"

# Without srun, each task runs its ranks itself.
array=$(
  sbatch --parsable --job-name=parity --array="1-$SHARDS" --requeue --export=ALL \
    --cpus-per-task=4 --mem=8G --time=30 --output="$OUT/shard-%a.log" <<'JOB'
#!/bin/sh
exec parity run "$SCENARIO" --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" --resume \
  --out "$OUT/shard-$SLURM_ARRAY_TASK_ID"
JOB
)

# "afterany", so that a shard that failed or died still shows in the verdict.
exec sbatch --wait --job-name=parity-report --dependency="afterany:${array%%;*}" --export=ALL \
  --mem=4G --time=10 --output="$OUT/report.log" <<'JOB'
#!/bin/sh
for shard in $(seq "$SHARDS"); do set -- "$@" "$OUT/shard-$shard"; done
exec parity report "$@" --out "$OUT/report"
JOB
