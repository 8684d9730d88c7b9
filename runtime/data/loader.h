#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/data/batch.h"
#include "runtime/data/corpus.h"

namespace stagecraft {

// Cuts a corpus into samples, and fills batches with them. Sample i is tokens iT to iT + T, the
// last only as a target. Which samples a batch has depends on its place and the seed alone.
class Loader {
 public:
  // Goes through all the samples again and again, in a new order each time if there is a seed.
  // Throws std::invalid_argument if they cannot fill one batch.
  static Loader for_training(Corpus corpus, const BatchShape& shape,
                             std::optional<std::uint64_t> seed);
  // Goes once through all the samples, or through as many as fill `most_batches`, spread evenly.
  // The last batch may end in samples that do not count.
  static Loader for_validation(Corpus corpus, const BatchShape& shape, std::int64_t most_batches);

  const Corpus& corpus() const { return corpus_; }
  // In one pass.
  std::int64_t samples() const { return samples_; }
  std::int64_t batches() const { return ceil_div(samples_, shape_.samples()); }

  // With the replica's part of the batch that starts at this place in the order. Allocates nothing.
  // Throws as Corpus::read does.
  void fill(std::int64_t place, int replica, Batch& batch);

 private:
  // From a place in the order to a sample, or to a negative number for none.
  using Order = std::function<std::int64_t(std::int64_t)>;

  Loader(Corpus corpus, const BatchShape& shape, std::int64_t samples, Order order);
  void sort_positions(std::span<const std::int32_t> tokens, std::span<std::int32_t> order);

  Corpus corpus_;
  BatchShape shape_;
  std::int64_t samples_;
  Order order_;
  std::vector<std::int32_t> window_;  // a sample's T + 1 tokens
  std::vector<std::int32_t> sorted_;  // a microbatch's positions, between passes of the sort
};

}  // namespace stagecraft
