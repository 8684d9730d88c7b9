#pragma once

#include <pthread.h>

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <thread>
#include <utility>

namespace stagecraft {

// A thread that runs one fixed job each time it is started.
class SchedulerThread {
 public:
  explicit SchedulerThread(std::function<void()> job)
      : job_(std::move(job)), thread_([this](const std::stop_token& stop) { serve(stop); }) {}

  void start() {
    const std::lock_guard lock(mutex_);
    started_ = true;
    changed_.notify_all();
  }

  // Blocks until the job has ended, and throws what it threw.
  void finish() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !started_; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  // The job runs under the lock, since the other thread has nothing to do with it but wait.
  void serve(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "scheduler");
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return started_; })) {
      try {
        job_();
      } catch (...) {
        failure_ = std::current_exception();
      }
      started_ = false;
      changed_.notify_all();
    }
  }

  std::function<void()> job_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool started_ = false;
  std::exception_ptr failure_;
  std::jthread thread_;  // last, so that it stops first
};

}  // namespace stagecraft
