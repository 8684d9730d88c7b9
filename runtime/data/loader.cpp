#include "runtime/data/loader.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "runtime/data/shuffle.h"

namespace stagecraft {
namespace {

std::int64_t count_samples(const Corpus& corpus, std::int64_t seq, std::int64_t least,
                           const char* use, const char* remedy) {
  const std::int64_t samples = (corpus.size() - 1) / seq;
  if (samples >= least) return samples;
  throw std::invalid_argument(fmt::format(
      "{} is too short: it has {} tokens, but {} needs {} ({} x {} and a last target); give more "
      "data, or lower {}",
      corpus.name(), corpus.size(), use, least * seq + 1, least, seq, remedy));
}

// One stable pass of a radix sort, on 12 bits of each position's token.
void sort_by_digit(std::span<const std::int32_t> tokens, int shift,
                   std::span<const std::int32_t> from, std::span<std::int32_t> to) {
  std::array<std::int32_t, 4096> next{};
  const auto digit = [&](std::int32_t token) { return token >> shift & 4095; };
  for (const std::int32_t token : tokens) ++next[digit(token)];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  for (const std::int32_t position : from) to[next[digit(tokens[position])]++] = position;
}

}  // namespace

Loader Loader::for_training(Corpus corpus, const BatchShape& shape,
                            std::optional<std::uint64_t> seed) {
  const std::int64_t samples =
      count_samples(corpus, shape.microbatch.seq, shape.samples(), "one step",
                    "--seq, --global-batch, --microbatches or --microbatch-size");
  return {std::move(corpus), shape, samples, [=](std::int64_t place) {
            if (!seed) return place % samples;
            return shuffled(place % samples, samples,
                            random_bits(random_key(*seed, "order"), place / samples));
          }};
}

Loader Loader::for_validation(Corpus corpus, const BatchShape& shape, std::int64_t most_batches) {
  const std::int64_t all = count_samples(corpus, shape.microbatch.seq, 1, "validation", "--seq");
  const std::int64_t used = std::min(all, most_batches * shape.samples());
  return {std::move(corpus), shape, used, [=](std::int64_t place) -> std::int64_t {
            return place < used ? place * (all / used) + place * (all % used) / used : -1;
          }};
}

Loader::Loader(Corpus corpus, const BatchShape& shape, std::int64_t samples, Order order)
    : corpus_(std::move(corpus)),
      shape_(shape),
      samples_(samples),
      order_(std::move(order)),
      window_(shape.microbatch.seq + 1),
      sorted_(shape.microbatch.tokens()) {}

void Loader::fill(std::int64_t place, int replica, Batch& batch) {
  const std::int64_t seq = shape_.microbatch.seq;
  place += shape_.samples() / shape_.replicas * replica;
  for (int microbatch = 0; microbatch < shape_.microbatches; ++microbatch) {
    const std::span<std::int32_t> tokens = batch.values(microbatch, Batch::kTokens);
    const std::span<std::int32_t> targets = batch.values(microbatch, Batch::kTargets);
    for (std::int64_t first = 0; first < std::ssize(tokens); first += seq) {
      const std::int64_t sample = order_(place++);
      if (sample < 0) {
        std::fill_n(&tokens[first], seq, 0);
        std::fill_n(&targets[first], seq, -1);
        continue;
      }
      corpus_.read(sample * seq, window_);
      std::copy_n(window_.begin(), seq, &tokens[first]);
      std::copy_n(window_.begin() + 1, seq, &targets[first]);
    }
    // Sorts the positions by token. Two passes cover the largest vocabulary, of 2^24.
    const std::span<std::int32_t> order = batch.values(microbatch, Batch::kOrder);
    std::iota(order.begin(), order.end(), 0);
    sort_by_digit(tokens, 0, order, sorted_);
    sort_by_digit(tokens, 12, sorted_, order);
  }
}

}  // namespace stagecraft
