#!/bin/bash
# The shell scripts' outputs spare other files. Takes the launch folder.
set -euo pipefail

launch=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $1" >&2
  exit 1
}

expect_refusal() { # COMMAND...
  local code=0
  echo mine >notes.txt
  "$@" notes.txt 2>said || code=$?
  [[ $code == 2 && $(<said) == *"would be lost"* && $(<notes.txt) == mine ]] || fail "$*: $(<said)"
}

mkdir -p check/share
cp "$launch/gpu-check.sh" check
touch check/share/{suites,commit}
expect_refusal check/gpu-check.sh --report
expect_refusal "$launch/pack-gpu-check.sh" --out

# A report is replaced whole, and through a link.
mkdir work
ln -s real.txt link.txt
# shellcheck disable=SC2016 # the inner shell expands it
write_report() { work=work root=check emulated=false report=link.txt \
  bash -c 'source "$0" && note ok title ""' "$launch/gpu-check/parts.sh" >/dev/null; }
write_report
ln real.txt old.txt
write_report
[[ -L link.txt && ! real.txt -ef old.txt ]] || fail "the report was written in place"
# An earlier report passes, so the next option is what is refused.
check/gpu-check.sh --report link.txt --ssd absent 2>said || true
[[ $(<said) == *--ssd* ]] || fail "an earlier report was refused: $(<said)"

mkdir logs
echo mine >logs/tiny-1f1b-6.log
"$launch/zero-bubble-throughput.sh" --small --program true --launcher true --logs logs &>said || true
[[ $(<logs/tiny-1f1b-6.log.1) == mine ]] || fail "an earlier log was lost"
