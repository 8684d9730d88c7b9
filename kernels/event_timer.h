#pragma once

#include <memory>

#include "kernels/device.h"

namespace stagecraft {

// Times a stretch of a stream's work with a pair of device events. It can be used again and again.
class EventTimer {
 public:
  explicit EventTimer(Device& device)
      : start_(device.make_event(Timing::on)), stop_(device.make_event(Timing::on)) {}

  void start(Stream& stream) { stream.record(*start_); }
  void stop(Stream& stream) { stream.record(*stop_); }

  const Event& started() const { return *start_; }
  const Event& stopped() const { return *stop_; }
  // The stream must have reached the stop.
  double seconds() const { return stop_->seconds_since(*start_); }

 private:
  std::unique_ptr<Event> start_;
  std::unique_ptr<Event> stop_;
};

}  // namespace stagecraft
