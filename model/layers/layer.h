#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/device.h"
#include "model/parameters.h"

namespace stagecraft {

// Layers of one kind cost the same.
enum class LayerKind : std::uint8_t { embedding, attention, mlp, head };
inline constexpr std::array<std::string_view, 4> kLayerKindNames = {"embedding", "attention", "mlp",
                                                                    "head"};

// From the pass that writes a layer's tensor to the last one that reads it. No later pass changes
// it.
enum class Lifetime : std::uint8_t { f_to_b, f_to_w, within_b, b_to_w };

// What F leaves to be made again just before B: nothing, the results of norms and activation
// functions, or all but the layer's input.
enum class Recompute : std::uint8_t { none, selective, full };
inline constexpr std::array<std::string_view, 3> kRecomputeNames = {"none", "selective", "full"};

struct TensorSpec {
  Lifetime lifetime;
  Tensor shape;        // with no data
  bool cheap = false;  // made by a norm or an activation function

  bool written_by_f() const { return lifetime == Lifetime::f_to_b || lifetime == Lifetime::f_to_w; }
  bool remade_under(Recompute level) const {
    return written_by_f() && level >= (cheap ? Recompute::selective : Recompute::full);
  }
};

// What a pass must do at the least, for a roofline estimate.
struct Work {
  double flops = 0;  // in matrix products, with attention's masked half left out
  double bytes = 0;  // moved by the other kernels, and the weights or gradients that products touch
};

// One microbatch's inputs and loss, in device memory.
struct Microbatch {
  Tensor tokens;             // int32 [N]
  Tensor targets;            // int32 [N], negative where a token does not count
  Tensor order;              // int32 [N]: the positions, stably sorted by token
  Tensor loss;               // fp32 [1], a result: the sum over the tokens
  float gradient_scale = 0;  // 1 / the tokens in a step
};

// A parameter bucket as one layer holds it. Layers that share weights keep their gradients apart.
struct HeldBucket {
  Tensor weights;   // in the compute type
  Tensor gradient;  // fp32
};

// All that a pass of one layer over one microbatch touches. What it has no use for is absent.
struct LayerCall {
  Ops& ops;
  Stream& stream;
  Tensor x;  // [N, C], like the next three: the residual going in, kept until B
  Tensor y;
  Tensor d_x;
  Tensor d_y;                           // kept until W
  std::span<const Tensor> tensors;      // as Layer::tensors
  std::span<const HeldBucket> buckets;  // as Layer::buckets
  Microbatch batch;

  // Only while generating text, when x has the positions that follow the first `past`.
  Tensor history;  // [at least past + N, Layer::history_width]: what earlier calls have left
  std::int64_t past = 0;
};

// The unit from which stages are made. A layer holds no memory: it says what it needs, and is
// handed that with each call.
class Layer {
 public:
  virtual ~Layer() = default;

  virtual void forward(const LayerCall& call) const = 0;
  virtual void backward_input(const LayerCall& call) const = 0;
  // Adds to the weights' gradients.
  virtual void backward_weight(const LayerCall& call) const = 0;
  // Writes the tensors that are remade under this level again, to the same bits. It is given x and
  // all tensors that F writes.
  virtual void recompute(const LayerCall& /*call*/, Recompute /*level*/) const {}
  // Forward with no backward to follow, and the loss if the layer has one.
  virtual void evaluate(const LayerCall& call) const { forward(call); }
  // Forward over the next positions of one text. The head's y is its logits, with their padding.
  virtual void generate(const LayerCall& call) const { forward(call); }
  virtual std::int64_t history_width() const { return 0; }

  LayerKind kind() const { return kind_; }
  const std::string& name() const { return name_; }
  const std::vector<int>& buckets() const { return buckets_; }  // indices into the model's
  const std::vector<TensorSpec>& tensors() const { return tensors_; }
  const std::array<Work, 3>& work() const { return work_; }  // of F, B and W
  // The share of F's time that full recomputation takes.
  double redone_share() const {
    return work_[0].flops > 0 ? 1 - unredone_flops_ / work_[0].flops : 1;
  }

 protected:
  Layer(LayerKind kind, std::string name) : kind_(kind), name_(std::move(name)) {}

  // Returns the tensor's index in LayerCall::tensors.
  int declare(Lifetime lifetime, DType dtype, std::int64_t rows, std::int64_t cols) {
    tensors_.push_back({lifetime, {nullptr, dtype, rows, cols}});
    return static_cast<int>(tensors_.size()) - 1;
  }

  void mark_cheap(int tensor) { tensors_[tensor].cheap = true; }

  void hold(int bucket) { buckets_.push_back(bucket); }

  // The new bucket is valid until the next is added.
  Bucket& hold_new(std::vector<Bucket>& all) {
    hold(static_cast<int>(all.size()));
    return all.emplace_back();
  }

  std::array<Work, 3> work_;
  double unredone_flops_ = 0;  // those of F that only y needs

 private:
  LayerKind kind_;
  std::string name_;
  std::vector<int> buckets_;
  std::vector<TensorSpec> tensors_;
};

}  // namespace stagecraft
