#!/bin/bash
# Usage: configure.sh [CMAKE_OPTION...]
# Installs what the build and the tests need, CUDA aside, and configures build/.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

launch/install-packages.sh g++ cmake ninja-build ccache pkg-config coinor-libcbc-dev \
  openmpi-bin libopenmpi-dev libopenblas-dev libcli11-dev libfmt-dev nlohmann-json3-dev \
  libtomlplusplus-dev libxxhash-dev libpcre2-dev libhwloc-dev \
  libgtest-dev libgmock-dev libboost-context-dev procps iproute2

# A build folder that someone made by hand keeps its generator.
generator=(-G Ninja)
[[ ! -f build/CMakeCache.txt ]] || generator=()
cmake -S . -B build "${generator[@]}" "$@"
