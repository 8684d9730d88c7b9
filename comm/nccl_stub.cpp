// Stands in for the NCCL transport in a build without CUDA.

#include <stdexcept>

#include "comm/transport.h"

namespace stagecraft {

void prepare_nccl_environment(int /*rank*/, GpuSharing /*sharing*/) {}

std::string nccl_version() { return "no NCCL"; }

std::unique_ptr<Transport> open_nccl_transport(ProcessGroup& /*group*/, Device& /*gpu*/,
                                               std::span<const Route> /*routes*/) {
  throw std::logic_error("this build has no NCCL transport");
}

}  // namespace stagecraft
