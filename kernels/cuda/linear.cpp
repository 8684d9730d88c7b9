#include "kernels/cuda/linear.h"

#include "kernels/cuda/kernels.h"

namespace stagecraft::cuda {

bool Linear::take(Path path, const Product& product) {
  return serves(path, product.out.dtype) &&
         paths_.take(path, [&] { return matmul_.try_enqueue(product); });
}

Tensor Linear::multiply_forward(const LinearForward& op) {
  const Product plain{.out = op.out,
                      .left = op.x,
                      .right = op.weight,
                      .transposed = Transposed::right,
                      .addend = op.residual};
  Product fused = plain;
  fused.epilogue = Epilogue::bias;
  fused.bias = op.bias;
  if (op.bias && take(Path::bias_epilogue, fused)) return {};
  matmul_.enqueue(plain);
  return op.bias;
}

void Linear::run(const LinearForward& op) {
  if (const Tensor bias = multiply_forward(op)) {
    enqueue(context_, BiasGelu{.x = op.out, .bias = bias});
  }
}

void Linear::run(const LinearBackwardInput& op) {
  matmul_.enqueue({.out = op.d_x, .left = op.d_out, .right = op.weight});
}

void Linear::run(const LinearBackwardWeight& op) {
  matmul_.enqueue({.out = op.d_weight,
                   .left = op.d_out,
                   .right = op.x,
                   .transposed = Transposed::left,
                   .addend = op.d_weight});
}

void Linear::run(const LinearGeluForward& op) {
  const Product fused{.out = op.out,
                      .left = op.x,
                      .right = op.weight,
                      .transposed = Transposed::right,
                      .epilogue = Epilogue::bias_gelu,
                      .bias = op.bias,
                      .pre = op.pre};
  // The epilogue applies GELU before the product is rounded, so a recomputation must take the
  // epilogue again to get the same bits.
  if (op.bias && take(Path::gelu_epilogue, fused)) return;
  if (op.again) return enqueue(context_, BiasGelu{.x = op.pre, .activated = op.out});
  const Tensor bias =
      multiply_forward({.out = op.pre, .x = op.x, .weight = op.weight, .bias = op.bias});
  enqueue(context_, BiasGelu{.x = op.pre, .bias = bias, .activated = op.out});
}

// cuBLASLt could sum the columns too, but would store the sums in bf16.
void Linear::run(const LinearGeluBackward& op) {
  const Product plain{.out = op.d_pre, .left = op.d_out, .right = op.weight};
  Product fused = plain;
  fused.epilogue = Epilogue::gelu_gradient;
  fused.pre = op.pre;
  if (take(Path::gelu_gradient_epilogue, fused)) {
    if (op.d_pre_sum) enqueue(context_, ColumnSums{.sums = op.d_pre_sum, .x = op.d_pre});
    return;
  }
  matmul_.enqueue(plain);
  enqueue(context_, GeluBackward{.gradient = op.d_pre, .sums = op.d_pre_sum, .pre = op.pre});
}

}  // namespace stagecraft::cuda
