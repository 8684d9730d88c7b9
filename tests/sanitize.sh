#!/bin/bash
# Usage: sanitize.sh asan|tsan [CMAKE_OPTION...]
# Runs the suites of the threaded host code under AddressSanitizer with UndefinedBehaviorSanitizer,
# or under ThreadSanitizer. The first report fails its suite. Run launch/configure.sh first.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

preset=${1:-}
if [[ $preset != asan && $preset != tsan ]]; then
  echo "sanitize.sh: '$preset' is not a sanitizer; usage: $0 asan|tsan [CMAKE_OPTION...]" >&2
  exit 2
fi
suites=(cpu comm runtime pipeline)

cmake --preset "$preset" "${@:2}"
cmake --build --preset "$preset" --parallel "$(nproc)" --target "${suites[@]/%/-tests}"

# These take most of the time when instrumented, and use threads only as the other tests do.
slow=('*/Gradients.*' '*/Layouts.RandomTables*' '*/Layouts.EverySchedule*' '*/Auto.IsNeverSlower*'
  'Data.ReadsPastFour*')
GTEST_FILTER=-$(IFS=: && echo "${slow[*]}")
export GTEST_FILTER
export UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS="halt_on_error=1:suppressions='$PWD/tests/support/tsan-suppressions.txt'"
ctest --test-dir "build-$preset" --tests-regex "^($(IFS='|' && echo "${suites[*]}"))\$" \
  --output-on-failure --no-tests=error
