#include "kernels/cpu/instruction_set.h"

#include <variant>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/product.h"

namespace stagecraft::cpu::STAGECRAFT_ISA {
namespace {

template <typename Op>
std::int64_t scratch_floats_or_none(const Op& op) {
  if constexpr (LinearOp<Op>) return product_scratch_floats();
  if constexpr (requires { scratch_floats(op); }) return scratch_floats(op);
  return 0;
}

void run_any(const AnyOp& any, const Context& context) {
  std::visit([&](const auto& op) { run(op, context); }, any);
}

std::int64_t scratch_floats_of_any(const AnyOp& any) {
  return std::visit([](const auto& op) { return scratch_floats_or_none(op); }, any);
}

}  // namespace

constinit const InstructionSet kOps{run_any, scratch_floats_of_any};

}  // namespace stagecraft::cpu::STAGECRAFT_ISA
