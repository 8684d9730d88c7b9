#include "runtime/description/model_choice.h"

#include "runtime/description/run_description.h"

namespace stagecraft {

std::int64_t ModelChoice::microbatch_size_on(DeviceKind device) const {
  return choose_batch({.model = *this}, device).microbatch_size;
}

}  // namespace stagecraft
