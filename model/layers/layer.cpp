#include "model/layers/layer.h"

#include <stdexcept>

namespace stagecraft {

void Layer::run(SegmentSet segments, const LayerCall& call) const {
  for (std::size_t index = 0; index < bodies_.size(); ++index) {
    if (has_segment(segments, index)) bodies_[index].second(call);
  }
}

void Layer::generate(const LayerCall& call) const { run(segments_of(segments_, Pass::F), call); }

Work Layer::work(SegmentSet segments) const {
  Work sum;
  for (std::size_t index = 0; index < bodies_.size(); ++index) {
    if (!has_segment(segments, index)) continue;
    sum.flops += bodies_[index].first.flops;
    sum.bytes += bodies_[index].first.bytes;
  }
  return sum;
}

int Layer::declare(DType dtype, std::int64_t rows, std::int64_t cols, Role role) {
  tensors_.push_back({{nullptr, dtype, rows, cols}, role});
  return static_cast<int>(tensors_.size()) - 1;
}

void Layer::add_kernels(Segment segment, const Work& work, Kernels kernels) {
  constexpr double kFlopsPerByte = 200;  // about a GPU's ratio of arithmetic to memory bandwidth
  if (segments_.size() == kMostSegments) throw std::logic_error("a layer has too many segments");
  segment.weight = work.flops + kFlopsPerByte * work.bytes;
  for (const int tensor : segment.writes) tensors_[tensor].written_by_f = segment.pass == Pass::F;
  segments_.push_back(std::move(segment));
  bodies_.emplace_back(work, std::move(kernels));
}

void Layer::add_collective(Pass pass, Collective collective, Axis axis, int from, int to) {
  if (collective == Collective::reduce_scatter && tensors_[from].shape.dtype != DType::fp32)
    throw std::logic_error("a layer's reduce-scatter is given a tensor that is not fp32");
  add_kernels({pass, {from}, {to}, collective, axis}, {}, nullptr);
}

Bucket& Layer::hold_new(std::vector<Bucket>& all, int slices) {
  hold(static_cast<int>(all.size()));
  return all.emplace_back(slices);
}

}  // namespace stagecraft
