#include "runtime/execution/bound_exchange.h"

#include <algorithm>
#include <span>

namespace stagecraft {

BoundExchange::BoundExchange(const Exchange& exchange, const Resolve& resolve)
    : term_bytes_(exchange.term_bytes) {
  for (const auto& [sends, peer, address, bytes] : exchange.messages) {
    messages_.push_back({sends ? Message::Direction::send : Message::Direction::receive, peer,
                         resolve(address), bytes});
  }
  if (term_bytes_ == 0) return;
  // A sum is in fp32. A single term is only copied, and may be of any type.
  const auto vector_at = [&](const Exchange::Address& address) {
    return Tensor{resolve(address), DType::fp32, 1, term_bytes_ / size_of(DType::fp32)};
  };
  for (const Exchange::Address& term : exchange.terms) terms_.push_back(vector_at(term));
  result_ = vector_at(exchange.result);
}

void BoundExchange::enqueue(Transport* transport, int route, Stream& stream, Ops* ops) const {
  if (!messages_.empty()) transport->exchange(route, messages_, stream);
  if (terms_.empty()) return;
  Tensor sum = terms_[0];
  if (terms_.size() == 1 && sum.data != result_.data)
    stream.copy(result_.data, sum.data, term_bytes_, Copy::device_to_device);

  // While the result still holds a term that is yet to be added, the sum stays in the first term.
  const std::span later = std::span(terms_).subspan(1);
  bool result_is_free = std::ranges::count(later, result_.data, &Tensor::data) == 0;
  for (const Tensor& term : later) {
    result_is_free = result_is_free || term.data == result_.data;
    const Tensor out = result_is_free ? result_ : sum;
    ops->run(Add{.out = out, .a = sum, .b = term});
    sum = out;
  }
}

}  // namespace stagecraft
