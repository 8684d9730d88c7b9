// One suite for both transports, on three ranks.

#include "comm/transport.h"

#include <gmock/gmock.h>

#include <array>
#include <stdexcept>

#include "tests/emulator/control.h"
#include "tests/support/backend.h"
#include "tests/support/tensors.h"
#include "tests/support/world.h"

namespace stagecraft {
namespace {

using Direction = Message::Direction;
using test::Values;

constexpr std::int64_t kLarge = 300'001;  // beyond any staging buffer's size, and ragged
enum Channel : std::uint8_t { ring, upward, downward, large_sum, small_sum, channel_count };

class TransportTest : public testing::TestWithParam<test::Backend> {
 protected:
  void SetUp() override {
    prepare_nccl_environment(rank_, GpuSharing::shared);
    device_ = test::open_device_or_skip(GetParam().kind);
    if (!device_) return;
    std::vector<Route> routes = {{ring, {0, 1, 2}, {next_}, {previous_}}};
    if (rank_ == 1)
      routes.insert(routes.end(), {{upward, {1, 2}, {2}}, {downward, {1, 2}, {}, {2}}});
    if (rank_ == 2)
      routes.insert(routes.end(), {{upward, {1, 2}, {}, {1}}, {downward, {1, 2}, {1}}});
    routes.push_back({.id = large_sum, .ranks = {0, 1, 2}, .summed = kLarge});
    routes.push_back({.id = small_sum, .ranks = {0, 1, 2}, .summed = 5});
    transport_ = on_gpu() ? open_nccl_transport(world(), *device_, routes)
                          : open_mpi_transport(world(), *device_, routes);
    for (auto& stream : streams_) stream = device_->make_stream("channel", Priority::high);
    compute_ = device_->make_stream("compute", Priority::normal);
    tensors_ = std::make_unique<test::GuardedTensors>(*device_, *compute_);
  }

  void TearDown() override {
    if (!device_) return;
    EXPECT_TRUE(tensors_->intact());
    world().barrier();
  }

  static bool on_gpu() { return GetParam().kind == DeviceKind::cuda; }

  // Whole numbers, so that sums are exact in any order.
  static Values values_of(int seed, std::int64_t count) {
    return test::random_indices(count, 1000, seed);
  }

  Tensor filled(int seed, std::int64_t count) {
    return tensors_->in_place(values_of(seed, count), DType::fp32, 1, count);
  }

  Tensor blank(std::int64_t count) { return tensors_->output(DType::fp32, 1, count); }

  static Message message(Direction direction, int peer, const Tensor& tensor) {
    return {direction, peer, tensor.data, tensor.bytes()};
  }

  void exchange(Channel channel, std::span<const Message> messages) {
    transport_->exchange(channel, messages, *streams_[channel]);
  }

  Values result(Channel channel, const Tensor& tensor) {
    return test::download(*streams_[channel], tensor);
  }

  const int rank_ = world().rank();
  const int next_ = (rank_ + 1) % 3;
  const int previous_ = (rank_ + 2) % 3;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Transport> transport_;
  std::array<std::unique_ptr<Stream>, channel_count> streams_;
  std::unique_ptr<Stream> compute_;
  std::unique_ptr<test::GuardedTensors> tensors_;
};

TEST_P(TransportTest, AllMaySendFirstWithinOneExchange) {
  const Tensor received = blank(kLarge);
  const std::array messages = {message(Direction::send, next_, filled(rank_, kLarge)),
                               message(Direction::receive, previous_, received)};
  exchange(ring, messages);
  EXPECT_TRUE(test::same_bits(result(ring, received), values_of(previous_, kLarge)));
}

TEST_P(TransportTest, MessagesArriveInTheOrderSent) {
  if (rank_ == 0) return;
  constexpr int kMessages = 6;
  std::vector<Tensor> tensors;
  std::vector<Message> messages;
  for (int i = 0; i < kMessages; ++i) {
    tensors.push_back(rank_ == 1 ? filled(i, 100) : blank(100));
    messages.push_back(
        message(rank_ == 1 ? Direction::send : Direction::receive, 3 - rank_, tensors[i]));
  }
  const std::span<const Message> all = messages;
  for (int i = 0; i < kMessages; i += 2) exchange(upward, all.subspan(i, 2));
  for (int i = 0; i < kMessages; ++i) {
    EXPECT_TRUE(test::same_bits(result(upward, tensors[i]), values_of(i, 100)));
  }
}

TEST_P(TransportTest, AWaitingChannelHoldsOnlyItsOwnStream) {
  if (on_gpu() && !emulator::active()) GTEST_SKIP() << "a GPU need not run two streams at once";
  if (rank_ == 0) return;
  // Rank 2 posts nothing upward until the other channel has delivered.
  const Tensor late = rank_ == 1 ? filled(1, kLarge) : blank(kLarge);
  const Tensor early = rank_ == 2 ? filled(2, 8) : blank(8);
  const std::array late_message = {
      message(rank_ == 1 ? Direction::send : Direction::receive, 3 - rank_, late)};
  const std::array early_message = {
      message(rank_ == 2 ? Direction::send : Direction::receive, 3 - rank_, early)};

  if (rank_ == 1) exchange(upward, late_message);
  exchange(downward, early_message);
  EXPECT_TRUE(test::same_bits(result(downward, early), values_of(2, 8)));
  if (rank_ == 2) exchange(upward, late_message);
  EXPECT_TRUE(test::same_bits(result(upward, late), values_of(1, kLarge)));
}

TEST_P(TransportTest, SumsOverAChannelsMembers) {
  const auto check_sum = [&](Channel channel, std::int64_t count) {
    Values expected(count);
    for (const int member : {0, 1, 2}) {
      const Values terms = values_of(member, count);
      for (std::int64_t i = 0; i < count; ++i) expected[i] += terms[i];
    }
    const Tensor values = filled(rank_, count);
    transport_->sum(channel, values, *streams_[channel]);
    EXPECT_TRUE(test::same_bits(result(channel, values), expected));
  };
  check_sum(large_sum, kLarge);
  check_sum(small_sum, 5);
}

INSTANTIATE_TEST_SUITE_P(, TransportTest,
                         testing::Values(test::Backend{DeviceKind::cpu, DType::fp32},
                                         test::Backend{DeviceKind::cuda, DType::fp32}),
                         testing::PrintToStringParamName());

using NcclTransportTest = TransportTest;

TEST_P(NcclTransportTest, RefusesWhatWasNotConnected) {
  const Tensor values = blank(6);
  const std::array backwards = {message(Direction::send, previous_, values)};
  EXPECT_THROW(exchange(ring, backwards), std::logic_error);
  EXPECT_THROW(transport_->sum(small_sum, values, *streams_[small_sum]), std::logic_error);
  if (rank_ == 0) {
    EXPECT_THROW(exchange(upward, {}), std::logic_error);
  }
}

TEST_P(NcclTransportTest, CallsOnlyEnqueueAndOtherWorkGoesOn) {
  if (!emulator::active()) GTEST_SKIP() << "only the emulator can hold a transfer back";
  const Tensor received = blank(8);
  const Tensor summed = filled(0, 5);
  const Tensor other = filled(0, 8);
  const std::array messages = {message(Direction::send, next_, filled(rank_, 8)),
                               message(Direction::receive, previous_, received)};
  const std::unique_ptr<Event> transferred = device_->make_event(Timing::off);
  const std::unique_ptr<Event> computed = device_->make_event(Timing::off);

  emulator::hold_transfers(true);
  const emulator::Counters before = emulator::counters();
  exchange(ring, messages);
  transport_->sum(small_sum, summed, *streams_[small_sum]);
  EXPECT_EQ(emulator::counters().host_synchronizations, before.host_synchronizations);
  EXPECT_EQ(emulator::counters().allocations, before.allocations);

  streams_[ring]->record(*transferred);
  compute_->zero(other.data, other.bytes());
  compute_->record(*computed);
  emulator::run_until_stalled();
  EXPECT_TRUE(computed->done());
  EXPECT_FALSE(transferred->done());

  emulator::hold_transfers(false);
  streams_[small_sum]->synchronize();
  EXPECT_TRUE(test::same_bits(result(ring, received), values_of(previous_, 8)));
}

TEST_P(NcclTransportTest, AFailureAbandonsTransfersThatCannotEnd) {
  const std::array never_sent = {message(Direction::receive, previous_, blank(8))};
  exchange(ring, never_sent);
  const std::unique_ptr<Event> ended = device_->make_event(Timing::off);
  streams_[ring]->record(*ended);
  EXPECT_FALSE(ended->done());
  const auto fail = [&] {
    const std::unique_ptr<Transport> unwound = std::move(transport_);
    throw std::runtime_error("a failure");
  };
  EXPECT_THROW(fail(), std::runtime_error);
  streams_[ring]->synchronize();
  EXPECT_TRUE(ended->done());
}

INSTANTIATE_TEST_SUITE_P(, NcclTransportTest,
                         testing::Values(test::Backend{DeviceKind::cuda, DType::fp32}),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace stagecraft
