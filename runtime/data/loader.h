#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/data/batch.h"
#include "runtime/data/corpus.h"

namespace stagecraft {

// Cuts a corpus into samples, and fills batches with them. With a sequence length T, sample i is
// tokens iT to iT + T, of which the last is only a target. A batch's samples depend only on the
// seed and on its place, which is the count of samples that come before the batch.
class Loader {
 public:
  // Goes through all the samples again and again, in a new order each time if there is a seed.
  // Throws std::invalid_argument if they cannot fill one batch.
  static Loader for_training(Corpus corpus, const BatchShape& shape,
                             std::optional<std::uint64_t> seed);
  // Goes once through all the samples, or through as many as fill `most_batches`, spread evenly.
  // The last batch is padded with samples whose targets are -1, which the loss ignores.
  static Loader for_validation(Corpus corpus, const BatchShape& shape, std::int64_t most_batches);

  const Corpus& corpus() const { return corpus_; }
  // These two count one pass over the corpus.
  std::int64_t samples() const { return samples_; }
  std::int64_t batches() const { return ceil_div(samples_, shape_.samples()); }

  // Fills `batch` with the replica's part of the batch that starts at `place`. Allocates nothing,
  // and throws as Corpus::read does.
  void fill(std::int64_t place, int replica, Batch& batch);

 private:
  // Maps a place to a sample's index, or to a negative number for padding.
  using Order = std::function<std::int64_t(std::int64_t)>;

  Loader(Corpus corpus, const BatchShape& shape, std::int64_t samples, Order order);

  Corpus corpus_;
  BatchShape shape_;
  std::int64_t samples_;
  Order order_;
  std::vector<std::int32_t> window_;  // a sample's T + 1 tokens
  std::vector<std::int32_t> sorted_;  // a microbatch's positions, between passes of the sort
};

}  // namespace stagecraft
