#include "runtime/description/model_choice.h"

namespace stagecraft {

BatchRequest ModelChoice::batch_on(DeviceKind device) const {
  return {.config = config,
          .seq = seq,
          .base = base_microbatch,
          .device = device,
          .microbatch_size = microbatch_size};
}

std::int64_t ModelChoice::microbatch_size_on(DeviceKind device) const {
  return choose_batch(batch_on(device)).microbatch_size;
}

}  // namespace stagecraft
