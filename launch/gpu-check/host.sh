# shellcheck shell=bash disable=SC2034,SC2154 # the check's files share their variables
# Finds the host's GPUs and NVIDIA's libraries, and records them.

emulated=false
[[ ! -f $root/share/emulated ]] || emulated=true
gpus=0
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

missing_libraries() {
  LD_LIBRARY_PATH=$root/lib:${LD_LIBRARY_PATH:-} ldd "$root"/libexec/* |
    sed -n 's/^\s*\(.*\) => not found/\1/p' | sort -u
}

# Adds the toolkit's folders, and then those of NVIDIA's wheels, until nothing is missing.
find_nvidia_libraries() {
  local folders=("${CUDA_HOME:-/usr/local/cuda}/lib64" /usr/local/cuda-*/lib64) site folder library
  while read -r site; do
    folders+=("$site"/nvidia/*/lib)
  done < <(python3 -c 'import sys; print(*sys.path, sep="\n")' 2>/dev/null)
  for folder in "${folders[@]}"; do
    for library in $(missing_libraries); do
      [[ -e $folder/$library ]] || continue
      export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
      break
    done
  done
}

count_gpus() {
  if $emulated; then
    echo "${STAGECRAFT_EMULATED_GPUS:-8}"
  elif [[ -v CUDA_VISIBLE_DEVICES ]]; then
    tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c .
  else
    bounded nvidia-smi -L | grep -c '^GPU'
  fi
}

record_environment() {
  grep PRETTY_NAME /etc/os-release
  uname -srm
  echo "$(nproc) cores;$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2)"
  if ! $emulated; then
    bounded nvidia-smi
    bounded nvidia-smi topo -m
  fi
  gpus=$(count_gpus)
  find_nvidia_libraries
  env | grep -E '^(LD_LIBRARY_PATH|CUDA_|NCCL_|CUBLAS|CUDNN_)'
  ldd "$root/libexec/stagecraft" | grep -E 'lib(cu|nccl|nv)'
  local missing
  missing=$(missing_libraries | xargs)
  remark="$gpus GPU(s)${missing:+; add the folders of $missing to LD_LIBRARY_PATH}"
  [[ -z $missing ]] && ((gpus > 0)) && bounded "$bin/stagecraft" --version
}
