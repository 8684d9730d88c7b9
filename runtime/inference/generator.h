#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "model/weights.h"
#include "runtime/execution/kernel_context.h"

namespace stagecraft {

// Runs a whole model on one device, over a text that grows. Each attention layer keeps what it has
// seen, so a new token costs one row of each product.
class Generator {
 public:
  // `model` is for microbatches of one token; it and the kernels must outlive the generator. The
  // model sees at most `context` tokens. Throws std::invalid_argument if the device lacks room.
  Generator(KernelContext& kernels, const Model& model, const WeightSource& weights,
            std::int64_t context);

  // Appends tokens of the vocabulary, and gives the logits of the one to follow. Positions cannot
  // slide, so a text that outgrows the context is cut to its last half, or to the new tokens if
  // they are more, and read again.
  std::span<const float> extend(std::span<const std::int32_t> tokens);

 private:
  // What a forward pass over some tokens needs. Layers of one kind share their tensors.
  struct Activations {
    Activations(Device& device, const Model& model);

    std::vector<Buffer> buffers;
    Tensor tokens;
    std::array<Tensor, 2> residuals;  // each layer reads one and writes the other
    std::array<std::vector<Tensor>, kLayerKindNames.size()> tensors;
  };

  void run(const Model& model, const Activations& activations);

  KernelContext& kernels_;
  const Model& model_;
  std::int64_t context_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<HeldBucket>> held_;  // by layer
  std::vector<Tensor> histories_;              // by layer
  Tensor device_logits_;
  Activations one_token_;

  std::vector<std::int32_t> text_;
  std::int64_t seen_ = 0;  // the leading tokens of text_ that the histories hold
  std::vector<float> logits_;
};

}  // namespace stagecraft
