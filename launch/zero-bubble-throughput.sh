#!/usr/bin/env bash
# Reruns Table 4 of "Zero Bubble Pipeline Parallelism" (arXiv 2401.10241), and prints our samples/s
# per GPU and memory beside the paper's, which are from A100 80 GB cards, eight to a node.
set -euo pipefail

usage() {
  cat <<'END'
Usage: zero-bubble-throughput.sh [OPTIONS] [-- FLAGS OF `stagecraft train`]

  --gpus N          leave out the models that need more (8, 8, 16 and 32); by default none
  --launcher TEXT   starts ranks when their number is added; by default "mpirun -np"
  --program PATH    by default build/bin/stagecraft
  --steps N         of each run, whose median is taken; by default 10
  --logs DIR        gets each run's output; by default a new temporary folder.
                    A file that is in the way is kept as FILE.1
  --small           try the script itself, with the tiny model on 2 CPU ranks

A run that fails is shown as such, and the rest go on; the exit code is then 1.
END
}

refuse() {
  echo "zero-bubble-throughput.sh: $1" >&2
  exit 2
}

gpus=32
launcher="mpirun -np"
program="$(dirname "$0")/../build/bin/stagecraft"
steps=10
logs=
small=false
while (($# > 0)); do
  case $1 in
    --gpus | --launcher | --program | --steps | --logs)
      (($# > 1)) || refuse "$1 has no value; give it one"
      printf -v "${1#--}" %s "$2"
      shift
      ;;
    --small) small=true ;;
    -h | --help) usage && exit ;;
    --) shift && break ;;
    *) refuse "'$1' is not an option; --help lists them" ;;
  esac
  shift
done
for name in gpus steps; do
  [[ ${!name} =~ ^[1-9][0-9]{0,8}$ ]] || refuse "--$name is '${!name}'; give a whole number of 1 or more"
done
command -v "$program" >/dev/null || refuse "'$program' is not a program; build it, or give --program"
read -ra launch <<<"$launcher"
command -v "${launch[0]-}" >/dev/null ||
  refuse "--launcher is '$launcher', which is not a program; try \"mpirun -np\" or \"srun -n\""

# Model, GPUs, sequence, the chunks of `interleaved` (a layer each, as in the paper), schedule, the
# paper's GB, and for each number of microbatches its samples/s per GPU.
runs="zb-1.5b 8 1024 3 1f1b 30 24:11.8 32:12.5 64:13.6
zb-1.5b 8 1024 3 interleaved 40 24:13.1 32:13.4 64:13.9
zb-1.5b 8 1024 3 zb-1p 32 24:12.9 32:13.4 64:14.2
zb-1.5b 8 1024 3 zb-2p 59 24:14.5 32:14.8 64:14.9
zb-6.2b 8 1024 4 1f1b 39 24:3.50 32:3.70 64:4.03
zb-6.2b 8 1024 4 interleaved 48 24:4.01 32:4.08 64:4.19
zb-6.2b 8 1024 4 zb-1p 42 24:3.88 32:4.00 64:4.20
zb-6.2b 8 1024 4 zb-2p 70 24:4.32 32:4.35 64:4.39
zb-14.6b 16 1024 3 1f1b 32 48:1.40 64:1.49 128:1.64
zb-14.6b 16 1024 3 interleaved 39 48:1.54 64:1.59 128:1.66
zb-14.6b 16 1024 3 zb-1p 33 48:1.61 64:1.67 128:1.76
zb-14.6b 16 1024 3 zb-2p 51 48:1.81 64:1.83 128:1.85
zb-28.3b 32 1024 2 1f1b 43 96:0.76 128:0.80 256:0.88
zb-28.3b 32 1024 2 interleaved 58 96:0.82 128:0.85 256:0.90
zb-28.3b 32 1024 2 zb-1p 44 96:0.87 128:0.90 256:0.96
zb-28.3b 32 1024 2 zb-2p 74 96:0.99 128:1.00 256:1.00"
device=cuda
unit=GPU
fewest=8
if $small; then
  runs=$(printf 'tiny 2 64 2 %s - 6:-\n' 1f1b interleaved zb-1p zb-2p)
  device=cpu
  unit=rank
  fewest=2
fi
((gpus >= fewest)) || refuse "--gpus is $gpus, but the smallest model takes $fewest; try --small"
logs=${logs:-$(mktemp -d)}
mkdir -p "$logs" || refuse "--logs names '$logs', which cannot be made; choose another folder"

# Keeps an earlier run's file, or the user's, as FILE.1, FILE.2 and so on.
set_aside() {
  local number=1
  [[ -e $1 || -L $1 ]] || return 0
  while [[ -e $1.$number ]]; do ((++number)); done
  mv "$1" "$1.$number"
}

row() { printf '%-9s %5s %12s  %-11s %15s %6s %7s %8s\n' "$@"; }

# From the JSON on standard input: samples/s per rank, and the fullest rank's GiB.
figures() {
  LC_ALL=C awk -v seq="$1" -v ranks="$2" '
    function field(name, pattern) {
      if (!match($0, "\"" name "\":" pattern)) return ""
      return substr($0, RSTART + length(name) + 3, RLENGTH - length(name) - 3)
    }
    (speed = field("tokens_per_second", "[0-9.e+]+")) != "" {
      count = split(substr(field("peak_bytes", "\\[[0-9,]+"), 2), bytes, ",")
      for (rank = 1; rank <= count; rank++) if (bytes[rank] + 0 > most) most = bytes[rank] + 0
      printf "%.2f %.2f\n", speed / seq / ranks, most / 2 ^ 30
      found = 1
    }
    END { exit !found }'
}

echo "Each run's output goes to $logs"
row model ranks microbatches schedule "samples/s/$unit" paper GiB "paper GB"
status=0
while read -r model ranks seq chunks schedule paper_memory cases; do
  ((ranks <= gpus)) || continue
  for case in $cases; do
    microbatches=${case%:*}
    log=$logs/$model-$schedule-$microbatches
    set_aside "$log.json"
    set_aside "$log.log"
    flags=(--model "$model" --schedule "$schedule" --microbatches "$microbatches" --steps "$steps"
      --device "$device" --data synthetic --json)
    if [[ $schedule == interleaved ]]; then flags+=(--chunks "$chunks"); fi
    [[ $schedule != zb-* ]] || flags+=(--optimizer-sync post-validate)
    if "${launch[@]}" "$ranks" "$program" train "${flags[@]}" "$@" </dev/null >"$log.json" 2>"$log.log" &&
      measured=$(figures "$seq" "$ranks" <"$log.json"); then
      row "$model" "$ranks" "$microbatches" "$schedule" "${measured% *}" "${case#*:}" \
        "${measured#* }" "$paper_memory"
    else
      row "$model" "$ranks" "$microbatches" "$schedule" failed "${case#*:}" - "$paper_memory"
      grep -m 1 '^stagecraft: ' "$log.log" >&2 || echo "see $log.log" >&2
      status=1
    fi
  done
done <<<"$runs"
exit $status
