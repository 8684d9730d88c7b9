#pragma once

#include <mpi.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/cpu/stream.h"

namespace stagecraft {

// The one thread of a process that calls MPI, from MPI_Init to MPI_Finalize. Open MPI's own waits
// spin and its transfers advance only inside its calls, so this thread polls, with sleeps.
class MpiThread {
 public:
  using Requests = std::vector<MPI_Request>;

  MpiThread();
  ~MpiThread();

  // Runs `post(requests)` on the thread, and blocks until the requests that it added are complete.
  // Several threads may call this at once.
  template <typename Post>
  void complete(Requests& requests, const Post& post) {
    Job job{.requests = requests, .post = std::cref(post)};  // by reference, so as not to allocate
    submit(job);
  }

  // The same for a caller that has nothing else to do, so that polls are frequent.
  template <typename Post>
  void complete_soon(Requests& requests, const Post& post) {
    own_signal_.enter_idle();
    complete(requests, post);
    own_signal_.leave_idle();
  }

  template <typename Call>
  void call(const Call& work) {
    Requests none;
    complete_soon(none, [&](Requests&) { work(); });
  }

  // While a device's signal says that its cores have work, polls are rare. A null signal ends that.
  void pace_by(cpu::IdleSignal* signal);

 private:
  struct Job {
    Requests& requests;
    std::function<void(Requests&)> post;
    bool done = false;
    std::condition_variable finished;
  };

  void submit(Job& job);
  void serve();
  bool advance(std::vector<Job*>& running);
  std::chrono::microseconds pause_after(std::chrono::microseconds last) const;

  std::mutex mutex_;
  std::vector<Job*> submitted_;
  bool closing_ = false;
  cpu::IdleSignal own_signal_;
  cpu::IdleSignal* signal_ = &own_signal_;
  std::thread thread_;
};

}  // namespace stagecraft
