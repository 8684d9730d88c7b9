#!/bin/bash
# Usage: install-cuda.sh [WHEEL...]
# Unpacks NVIDIA's wheels into .cache/wheels, where the build finds them. By default it takes a CUDA
# toolkit with cuBLASLt, NCCL, cuDNN and cuFile (about 2 GB). It installs no driver.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

(($#)) || set -- nvidia-{cuda-{nvcc,crt,nvrtc,runtime,cccl},nvvm,nvtx,cublas,cufile} \
  nvidia-{nccl-cu13,cudnn-cu13,cudnn-frontend}

# pip would replace the folder `nvidia`, which the wheels share, so they are unpacked beside it.
mkdir -p .cache/wheels
unpacked=$(mktemp -d -p .cache)
trap 'rm -rf "$unpacked"' EXIT
python3 -m pip --version >/dev/null 2>&1 || launch/install-packages.sh python3-pip
python3 -m pip install --quiet --disable-pip-version-check --no-deps --only-binary :all: \
  --constraint launch/cuda-wheels.txt --target "$unpacked" "$@"
cp --recursive --link --force "$unpacked/." .cache/wheels

# The wheels keep their libraries in lib, and nvcc links from lib64.
for toolkit in .cache/wheels/nvidia/cu*/bin; do
  [[ ! -d $toolkit ]] || ln -sfn lib "$toolkit/../lib64"
done
