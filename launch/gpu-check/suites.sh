# shellcheck shell=bash disable=SC2034,SC2154,SC2317 # `part` calls functions by name
# Set 4: the test suites on real CUDA, compute-sanitizer, and PyTorch's speed.

# A failure on one rank ends the job, and a fault on the GPU spoils its process. So a suite stops
# at its first failure, and starts again with the tests that have not yet run.
run_suite() { # NAME RANKS
  local launcher=() failed=()
  (($2 == 1)) || launcher=("${mpirun[@]}" -np "$2")
  # A real communicator takes a good part of a second to open, so layouts are tried in one type.
  local left_out='*/cpu*:On/Layouts.*/cuda_fp32:On/Layouts.EverySchedule*:On/Checkpoints.*/cuda_fp32'
  left_out+=':On/Saving.*/cuda_fp32:On/Saving.RandomTables*:On/PostValidation.*/cuda_fp32'
  local passed=0 status started
  while true; do
    bounded "${launcher[@]}" "$bin/$1-tests-gpu" --gtest_fail_fast --gtest_filter="-$left_out" \
      >"$work/suite"
    status=$?
    cat "$work/suite"
    passed=$((passed + $(grep -c '^\[       OK \]' "$work/suite")))
    # After a failure, GoogleTest lists the remaining tests as skipped.
    started=$(sed -n 's/^\[ RUN      \] //p; /^\[  FAILED  \]/q' "$work/suite")
    if ((status == 0 || SECONDS >= deadline)) || [[ -z $started ]]; then break; fi
    failed+=("${started##*$'\n'}")
    left_out+=:${started//$'\n'/:}
  done
  remark="$passed passed${failed[*]:+; failed: ${failed[*]}}"
  ((status == 0 && ${#failed[@]} == 0))
}

# Lazy loading spares the tool from patching all of cuBLASLt's kernels. One test fails an
# allocation on purpose, and the program checks every call itself, so API errors are not reported.
sanitize() { # TOOL
  STAGECRAFT_WITHOUT_CUDNN=1 CUDA_MODULE_LOADING=LAZY bounded compute-sanitizer --tool "$1" \
    --target-processes all --kernel-name kernel_substring=stagecraft --report-api-errors no \
    --error-exitcode 1 --print-limit 20 \
    "$bin/kernels-tests-gpu" --gtest_filter='*cuda*:CudaTensors.*' --gtest_brief=1
}

# PyTorch's ranks get the host's libraries back, since the archive's may be too old for it.
compare_with_pytorch() { # WORKLOAD
  local host_libraries=LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}
  bounded python3 "$root/benchmarks/compare.py" "$1" --rounds 1 --schedule 1f1b \
    --stagecraft "$bin/stagecraft" --mpirun "${bin@Q}/mpirun -x ${host_libraries@Q}" |
    tee "$work/comparison" || return
  remark=$(sed -n 's/^ *median *//p' "$work/comparison")
}

check_suites() {
  local suite ranks tool workload
  while read -r suite ranks; do
    part "tests: $suite" 180 run_suite "$suite" "$ranks"
  done <"$root/share/suites"

  for tool in memcheck racecheck synccheck; do
    if $emulated; then
      skip "compute-sanitizer: $tool" "it needs a GPU"
    elif command -v compute-sanitizer >/dev/null; then
      part "compute-sanitizer: $tool" 60 sanitize $tool
    else
      skip "compute-sanitizer: $tool" "it is not on PATH"
    fi
  done

  for workload in gpt2-124m gpt2-1558m; do
    if $emulated; then
      skip "beside PyTorch: $workload" "it needs a GPU"
    elif python3 -c 'import importlib.util as u; exit(not u.find_spec("torch"))' 2>/dev/null; then
      part "beside PyTorch: $workload" 180 compare_with_pytorch $workload
    else
      skip "beside PyTorch: $workload" "python3 has no PyTorch"
    fi
  done
}
