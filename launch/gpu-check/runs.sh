# shellcheck shell=bash disable=SC2034,SC2154 # the check's files share their variables
# Starts the archive's programs, and reads their JSON.

export STAGECRAFT_REQUIRE_GPU=1 GTEST_COLOR=no LC_ALL=C
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
bin=$root/bin
mpirun=("$bin/mpirun" --oversubscribe --bind-to none)
# What a rehearsal trains in place of each real model. Its heads suit the tensor-core kernels.
rehearsal_model=(--model tiny --hidden 64 --heads 1 --seq 16 --microbatch-size 1)

json_values() { grep -o "\"$1\":[^,}]*" "$2" | cut -d: -f2; } # FIELD FILE

# A number from the last run's summary, whose nested objects are dropped first.
summary_field() { json_values "$1" <(sed -E ':again; s/:\{[^{}]*\}/:0/; t again' "$work/json"); }

# Leaves the run's summary in $work/json, and its losses in $work/losses.
train() { # RANKS FLAG...
  local ranks=$1 sharing=()
  shift
  ((ranks <= gpus)) || sharing=(--share-gpu --balance estimated)
  rm -f "$work/metrics"
  bounded "${mpirun[@]}" -np "$ranks" "$bin/stagecraft" train --metrics "$work/metrics" --json \
    --no-save "${sharing[@]}" "$@" >"$work/json" || return
  cat "$work/json"
  json_values loss "$work/metrics" | tee "$work/losses"
  if [[ -s $work/losses ]] && ! grep -qv '^[0-9]' "$work/losses"; then return; fi
  remark="a loss is missing or not finite"
  return 1
}

# Leaves the results in $work/json, without their spaces.
bench() { # RANKS FLAG...
  local ranks=$1
  shift
  bounded "${mpirun[@]}" -np "$ranks" "$bin/stagecraft" bench --device cuda --ranks "$ranks" \
    --no-probes --json "$@" >"$work/bench" || return
  tr -d '\n' <"$work/bench" | sed 's/  //g; s/": /":/g' | tee "$work/json"
  echo
}
