#include "kernels/cpu/stream.h"

#include <pthread.h>

#include <cstring>
#include <utility>

namespace stagecraft::cpu {
namespace {

constexpr std::uint64_t kRingSize = 1024;

}  // namespace

void IdleSignal::enter_idle() {
  idle_streams_.fetch_add(1);
  wake();
}

void IdleSignal::wake() {
  {
    const std::lock_guard lock(mutex_);
    wake_pending_ = true;
  }
  woken_.notify_one();
}

void IdleSignal::sleep_for(std::chrono::microseconds limit) {
  std::unique_lock lock(mutex_);
  woken_.wait_for(lock, limit, [this] { return wake_pending_; });
  wake_pending_ = false;
}

double HostEvent::seconds_since(const Event& earlier) const {
  return std::chrono::duration<double>(time_ - static_cast<const HostEvent&>(earlier).time_)
      .count();
}

bool HostEvent::reached(std::uint64_t record) const {
  const std::lock_guard lock(mutex_);
  return completed_ >= record;
}

void HostEvent::complete(std::uint64_t record) {
  // Notifies under the lock, since a woken thread may destroy the event.
  const std::lock_guard lock(mutex_);
  time_ = std::chrono::steady_clock::now();
  completed_ = record;
  advanced_.notify_all();
}

void HostEvent::await(std::uint64_t record) const {
  std::unique_lock lock(mutex_);
  advanced_.wait(lock, [&] { return completed_ >= record; });
}

HostStream::HostStream(const std::string& name, IdleSignal* idle)
    : idle_(idle), ring_(kRingSize), worker_([this] { work(); }) {
  pthread_setname_np(worker_.native_handle(), name.substr(0, 15).c_str());
}

HostStream::~HostStream() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  filled_.notify_one();
  worker_.join();
}

void HostStream::record(Event& event) {
  auto* target = static_cast<HostEvent*>(&event);
  push([target, record = ++target->recorded_] { target->complete(record); },
       /*survives_failure=*/true);
}

void HostStream::wait(const Event& event) {
  const auto* source = static_cast<const HostEvent*>(&event);
  enqueue([source, record = source->recorded_, idle = idle_] {
    if (source->reached(record)) return;
    if (idle != nullptr) idle->enter_idle();
    source->await(record);
    if (idle != nullptr) idle->leave_idle();
  });
}

void HostStream::copy(void* to, const void* from, std::int64_t bytes, Copy /*direction*/) {
  enqueue([=] { std::memcpy(to, from, bytes); });
}

void HostStream::zero(void* data, std::int64_t bytes) {
  enqueue([=] { std::memset(data, 0, bytes); });
}

void HostStream::synchronize() {
  std::unique_lock lock(mutex_);
  awaited_ = pushed_;
  drained_.wait(lock, [this] { return finished_ >= awaited_; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

HostStream::Task& HostStream::free_task() {
  std::unique_lock lock(mutex_);
  if (pushed_ - finished_ == kRingSize) {
    // When the ring is full, this sleeps until half of it is free, because the enqueuing thread may
    // share a core with the worker.
    awaited_ = finished_ + kRingSize / 2;
    drained_.wait(lock, [this] { return finished_ >= awaited_; });
  }
  return ring_[pushed_ % kRingSize];
}

void HostStream::publish() {
  {
    const std::lock_guard lock(mutex_);
    ++pushed_;
  }
  filled_.notify_one();
}

void HostStream::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    filled_.wait(lock, [this] { return closing_ || finished_ < pushed_; });
    if (finished_ == pushed_) return;
    const Task& task = ring_[finished_ % kRingSize];
    std::exception_ptr thrown;
    if (!failure_ || task.survives_failure) {
      lock.unlock();
      try {
        task.invoke(task.closure.data());
      } catch (...) {
        thrown = std::current_exception();
      }
      lock.lock();
    }
    if (thrown) failure_ = thrown;
    if (++finished_ == awaited_) drained_.notify_one();
  }
}

}  // namespace stagecraft::cpu
