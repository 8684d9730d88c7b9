#!/bin/bash
# A Slurm job that saves before its time runs out, and queues itself again until it is done.
#
#   sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 launch/train.sbatch \
#     build/bin/stagecraft train --model gpt2-1.5b --data shards/*.bin --out run --steps 100000
#
# The signal goes to the ranks, not to this script. Give it time for two steps and a save; Slurm may
# send it up to a minute early. Ask for GPUs by node: ranks that see only their own may copy slowly.
#
# A rank's scheduler thread and NCCL's proxy threads each keep a core busy, and a save holds a copy
# of its GPU's state in host memory. So each rank gets 8 cores and 96 GB; offload needs more. Ranks
# are not bound here, so that each can move to the cores next to its GPU.
#SBATCH --job-name=stagecraft
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=12G
#SBATCH --signal=USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

if (($# == 0)); then
  echo "train.sbatch: give the whole command, such as: stagecraft train --data FILE --out FOLDER" >&2
  exit 2
fi

srun --mpi=pmix --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=none --kill-on-bad-exit=1 "$@"
status=$?
if ((status == 75)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
