#include "runtime/execution/optimizer.h"

#include <algorithm>

namespace stagecraft {
namespace {

constexpr auto kSend = Message::Direction::send;
constexpr auto kReceive = Message::Direction::receive;

void add_message(std::vector<Message>& messages, Message::Direction direction, int peer,
                 const Tensor& tensor) {
  if (tensor.size() > 0) messages.push_back({direction, peer, tensor.data, tensor.bytes()});
}

// Adds the terms from left to right. The running sum lives in the first term until it reaches the
// one that is to hold the result.
std::vector<Add> ordered_sum(const std::vector<Tensor>& terms, const Tensor& result) {
  std::vector<Add> sums;
  Tensor running = terms[0];
  for (const Tensor& term : std::span(terms).subspan(1)) {
    sums.push_back({.out = term.data == result.data ? result : running, .a = running, .b = term});
    running = sums.back().out;
  }
  return sums;
}

}  // namespace

Optimizer::Optimizer(Device& device, const Model& model, const Plan& plan, const RankMemory& memory,
                     const ParameterStore& store, int rank)
    : model_(model),
      store_(store),
      staging_(device, memory.staging),
      buckets_(plan.sharing.size()) {
  for (int index = 0; index < std::ssize(buckets_); ++index) {
    if (store.bucket(index).master)
      buckets_[index] = prepare(plan.sharing[index], store.bucket(index), rank);
  }
}

Optimizer::Exchanges Optimizer::prepare(const Sharing& sharing, const ParameterStore::State& bucket,
                                        int rank) const {
  Exchanges exchanges{.first_block = sharing.first_block + bucket.shard.first / kNormTile};
  std::vector<Tensor> terms;
  Tensor staged{staging_.data(), DType::fp32, 1, bucket.shard.count};
  for (const Sharing::Holder& holder : sharing.holders) {
    if (holder.rank == rank) {
      terms.push_back(bucket.shard_of(bucket.gradients.at(holder.layer)));
      continue;
    }
    terms.push_back(staged);
    add_message(exchanges.gradients, kReceive, holder.rank, staged);
    staged = staged.element_range(staged.size(), staged.size());
  }
  exchanges.sums = ordered_sum(terms, bucket.summed_gradient());

  for (const auto& [peer, first, count] : sharing.shards) {
    if (peer == rank) continue;
    for (const auto& [layer, gradient] : bucket.gradients) {
      add_message(exchanges.gradients, kSend, peer, gradient.element_range(first, count));
    }
    add_message(exchanges.weights, kSend, peer, bucket.shard_of(bucket.weights));
    add_message(exchanges.weights, kReceive, peer, bucket.weights.element_range(first, count));
  }
  return exchanges;
}

void Optimizer::reduce(int bucket, const Tensor& squares, Ops& ops) const {
  const Tensor gradient = store_.bucket(bucket).summed_gradient();
  if (gradient.size() == 0) return;
  for (const Add& sum : buckets_[bucket].sums) ops.run(sum);
  ops.run(TileSquares{.out = squares.element_range(buckets_[bucket].first_block,
                                                   ceil_div(gradient.size(), kNormTile)),
                      .x = gradient});
}

void Optimizer::update(int bucket, const AdamWSettings& settings, std::int64_t step,
                       const Tensor& squared_norm, Ops& ops) const {
  const ParameterStore::State& held = store_.bucket(bucket);
  if (held.shard.count == 0) return;
  const std::int64_t matrices_left = model_.buckets()[bucket].matrix_size() - held.shard.first;
  const Tensor working = held.shard_of(held.weights);
  ops.run(AdamW{.master = held.master,
                .working = working.data == held.master.data ? Tensor{} : working,
                .first_moment = held.first_moment,
                .second_moment = held.second_moment,
                .gradient = held.summed_gradient(),
                .squared_norm = squared_norm,
                .decayed = std::clamp<std::int64_t>(matrices_left, 0, held.shard.count),
                .step = step,
                .lr = settings.lr,
                .beta1 = settings.beta1,
                .beta2 = settings.beta2,
                .epsilon = settings.epsilon,
                .weight_decay = settings.weight_decay,
                .max_norm = settings.max_norm});
}

}  // namespace stagecraft
