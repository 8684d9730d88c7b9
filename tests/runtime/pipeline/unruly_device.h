#pragma once

#include <chrono>
#include <thread>

#include "kernels/cpu/stream.h"

namespace stagecraft::test {

// Another device, but for its stream to the host tier. That wipes what it has copied from, and on
// the CPU it is late.
class UnrulyDevice final : public Device {
 public:
  UnrulyDevice(Device& mlp_width, int& copies) : inner_(mlp_width), copies_(copies) {}

  const DeviceInfo& info() const override { return inner_.info(); }
  std::int64_t free_bytes() const override { return inner_.free_bytes(); }
  Buffer allocate(std::int64_t bytes, Memory memory) override {
    return inner_.allocate(bytes, memory);
  }
  std::unique_ptr<Event> make_event(Timing timing) override { return inner_.make_event(timing); }
  std::unique_ptr<Ops> make_ops(Stream& stream, const OpsOptions& options) override {
    return inner_.make_ops(stream, options);
  }
  void attach_thread() override { inner_.attach_thread(); }

  std::unique_ptr<Stream> make_stream(const std::string& name, Priority priority) override {
    std::unique_ptr<Stream> stream = inner_.make_stream(name, priority);
    if (name != "host offload") return stream;
    return std::make_unique<UnrulyStream>(std::move(stream), copies_);
  }

 private:
  class UnrulyStream final : public Stream {
   public:
    UnrulyStream(std::unique_ptr<Stream> mlp_width, int& copies)
        : inner_(std::move(mlp_width)), copies_(copies) {}

    void record(Event& event) override { inner_->record(event); }
    void wait(const Event& event) override { inner_->wait(event); }
    void zero(void* data, std::int64_t bytes) override { inner_->zero(data, bytes); }
    void synchronize() override { inner_->synchronize(); }

    void copy(void* to, const void* from, std::int64_t bytes, Copy direction) override {
      ++copies_;
      if (auto* host = dynamic_cast<cpu::HostStream*>(inner_.get())) {
        host->enqueue([] { std::this_thread::sleep_for(std::chrono::microseconds(200)); });
      }
      inner_->copy(to, from, bytes, direction);
      if (direction == Copy::device_to_host) inner_->zero(const_cast<void*>(from), bytes);
    }

   private:
    std::unique_ptr<Stream> inner_;
    int& copies_;
  };

  Device& inner_;
  int& copies_;
};

}  // namespace stagecraft::test
