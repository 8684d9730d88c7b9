#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/device.h"
#include "model/parameters.h"
#include "scheduler/lowering/segment.h"

namespace stagecraft {

// Layers of one kind cost the same.
enum class LayerKind : std::uint8_t { embedding, attention, mlp, head };
inline constexpr std::array<std::string_view, 4> kLayerKindNames = {"embedding", "attention", "mlp",
                                                                    "head"};

// Which of F's tensors are dropped, and computed again just before B: none, the results of norms
// and activation functions, or all but the layer's input.
enum class Recompute : std::uint8_t { none, selective, full };
inline constexpr std::array<std::string_view, 3> kRecomputeNames = {"none", "selective", "full"};

struct TensorSpec {
  Tensor shape;  // with no data
  Role role = Role::own;
  bool written_by_f = false;
  bool cheap = false;  // the result of a norm or an activation function

  bool recomputed_under(Recompute level) const {
    return role == Role::own && written_by_f &&
           level >= (cheap ? Recompute::selective : Recompute::full);
  }
};

// The least that some kernels must do, for a roofline estimate.
struct Work {
  double flops = 0;  // in matrix products, with attention's masked half left out
  double bytes = 0;  // moved by the other kernels, and the weights or gradients that products touch
};

// One microbatch's inputs and loss, in device memory. N is its number of tokens.
struct Microbatch {
  Tensor tokens;             // int32 [N]
  Tensor targets;            // int32 [N], negative where a token does not count
  Tensor order;              // int32 [N]: the positions, stably sorted by token
  Tensor loss;               // fp32 [1], a result: the sum over the tokens
  float gradient_scale = 0;  // 1 / the tokens in a step
};

// A bucket as one layer holds it. Layers that share weights keep their gradients apart.
struct HeldBucket {
  Tensor weights;   // in the compute type
  Tensor gradient;  // fp32
};

// What a layer's segments work on, for one microbatch.
struct LayerCall {
  Ops& ops;
  Stream& stream;
  std::span<const Tensor> tensors;  // as Layer::tensors; those that no segment declared are absent
  std::span<const HeldBucket> buckets;  // as Layer::buckets
  Microbatch batch;
  Recompute recomputing = Recompute::none;  // the level, if F's segments are running again

  // These serve only to generate text, when the input has the positions after the first `past`.
  Tensor history;  // [at least past + N, Layer::history_width]: what earlier calls have left
  std::int64_t past = 0;
  Tensor logits;  // the head's result, with the vocabulary's padding

  const Tensor& operator[](int tensor) const { return tensors[tensor]; }
};

// The unit from which stages are made. A layer owns no memory and starts no communication. It
// declares its tensors and the segments of its passes, and is handed the tensors with each call.
class Layer {
 public:
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  // Enqueues the kernels of these segments, none of which is a collective. W's segments add to the
  // weights' gradients. F's give the same bits when they run again.
  void run(SegmentSet segments, const LayerCall& call) const;
  // F over the next positions of one text, on one rank.
  virtual void generate(const LayerCall& call) const;
  virtual std::int64_t history_width() const { return 0; }

  LayerKind kind() const { return kind_; }
  const std::vector<int>& buckets() const { return buckets_; }  // indices into the model's
  const std::vector<TensorSpec>& tensors() const { return tensors_; }
  const std::vector<Segment>& segments() const { return segments_; }
  Work work(SegmentSet segments) const;
  Work work(Pass pass) const { return work(segments_of(segments_, pass)); }

 protected:
  using Kernels = std::function<void(const LayerCall&)>;

  explicit Layer(LayerKind kind) : kind_(kind) {}

  // Returns the tensor's index, by which segments and calls name it.
  int declare(DType dtype, std::int64_t rows, std::int64_t cols, Role role = Role::own);
  void mark_cheap(int tensor) { tensors_[tensor].cheap = true; }
  double bytes_of(int tensor) const { return tensors_[tensor].shape.bytes(); }

  // These append a segment to its pass. A reduce-scatter takes fp32 tensors.
  void add_kernels(Segment segment, const Work& work, Kernels kernels);
  void add_collective(Pass pass, Collective collective, Axis axis, int from, int to);

  void hold(int bucket) { buckets_.push_back(bucket); }
  // The reference is valid until the next bucket is added.
  Bucket& hold_new(std::vector<Bucket>& all, int slices = 1);

 private:
  LayerKind kind_;
  std::vector<int> buckets_;
  std::vector<TensorSpec> tensors_;
  std::vector<Segment> segments_;
  std::vector<std::pair<Work, Kernels>> bodies_;  // by segment
};

}  // namespace stagecraft
