#!/usr/bin/env bash
# Trains on GPUs, and requeues itself until the run has finished. See docs/clusters.md.
# Usage: sbatch [SBATCH OPTIONS...] tools/slurm/gpu.sbatch [TRAIN FLAGS...]
# Give each GPU one task. Do not use --gpus-per-task: NCCL must see all the GPUs of the node.
# TRAIN names the program.
#SBATCH --job-name=roundel
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -u

train=${TRAIN:-$(command -v build/train || echo roundel-train)}
max_restarts=${MAX_RESTARTS:-3} # Counts restarts in a row without a newer checkpoint.
restarts=${SLURM_RESTART_COUNT:-0}
if [[ ! $max_restarts =~ ^(0|[1-9][0-9]*)$ ]]; then
  echo "error: MAX_RESTARTS is ${max_restarts@Q}, but must be a whole number" >&2
  exit 2
fi

# One task of a job array has the array's own SLURM_JOB_ID, which would name all the tasks.
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
out=runs/job-$job
task_folder=${SLURM_ARRAY_TASK_ID:+/task-$SLURM_ARRAY_TASK_ID}
flags=()
while (($# > 0)); do
  if [[ $1 == --out && -n ${2:-} ]]; then
    out=$2$task_folder
    shift
  elif [[ $1 == --out=?* ]]; then
    out=${1#--out=}$task_folder
  else
    flags+=("$1")
  fi
  shift
done

# The file system may be what has failed, so every look at it has a time limit.
list() { timeout 30 ls -- "$1" 2>/dev/null; }
newest_checkpoint() { list "$out/checkpoints" | grep -x 'step-[0-9]*\.safetensors' | tail -n 1; }
checkpoint_at_start=$(newest_checkpoint)
progress_file=$out/.progress-$job # Holds the restart count that followed the last progress.
restarts_at_progress=$(timeout 30 grep -sx '[0-9]\+' -- "$progress_file")

# The trainer stops in good time before SLURM_JOB_END_TIME, which Slurm sets only from 23.02 on.
end_time=$(SLURM_TIME_FORMAT=%s squeue --noheader --job="$job" --format=%e)
if [[ $end_time =~ ^[0-9]+$ ]]; then export SLURM_JOB_END_TIME=$end_time; fi

# Slurm 22.05 and 23.02 do not pass --cpus-per-task on to srun.
srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=cores --gpu-bind=none \
  --kill-on-bad-exit=1 "$train" --device cuda --out "$out" --resume "${flags[@]}" &
launcher=$!

# This script forwards SIGUSR1 to the ranks, and survives SIGTERM while they save. Either signal
# interrupts `wait`, so the loop waits again.
trap 'scancel --signal=USR1 "$job"; interrupted=true' USR1
trap 'interrupted=true' TERM
interrupted=true
while $interrupted; do
  interrupted=false
  wait "$launcher"
  status=$?
done

# After an abort, srun's status is not the ranks'. It is 137 for a killed step, and can be 0 when
# srun gives up on a lost node. A run that has begun is finished only once it has a summary.
if ((status == 0)); then
  files=$(list "$out")
  if grep -qx summary.json <<<"$files" || ! grep -qx metrics.jsonl <<<"$files"; then exit 0; fi
fi
if ((status == 2)); then exit 2; fi # Bad flags or input, which a restart would not mend.
if ((status != 75)); then status=1; fi

if [[ $(newest_checkpoint) > $checkpoint_at_start ]]; then
  timeout 30 tee -- "$progress_file" <<<$((restarts + 1)) >/dev/null
elif ((restarts - ${restarts_at_progress:-0} >= max_restarts)); then
  echo "Job $job is not requeued: ${out@Q} got no newer checkpoint (MAX_RESTARTS=$max_restarts)." >&2
  exit "$status"
fi
# A job that is being cancelled saves too, and must not come back.
if [[ $(squeue --noheader --job="$job" --format=%T) == RUNNING ]]; then
  echo "Job $job ended with status $status, and is requeued." >&2
  scontrol requeue "$job"
fi
exit "$status"
