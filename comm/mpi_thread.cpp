#include "comm/mpi_thread.h"

#include <pthread.h>
#include <sys/prctl.h>

#include <algorithm>

namespace stagecraft {
namespace {

using namespace std::chrono_literals;

constexpr auto kShortestPause = 10us;
constexpr auto kLongestPauseWhenIdle = 80us;
constexpr auto kPauseWhenBusy = 1000us;
constexpr std::size_t kExpectedJobs = 256;

}  // namespace

MpiThread::MpiThread() {
  submitted_.reserve(kExpectedJobs);
  thread_ = std::thread([this] { serve(); });
}

MpiThread::~MpiThread() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
    signal_->wake();
  }
  thread_.join();
}

void MpiThread::pace_by(cpu::IdleSignal* signal) {
  // On the thread itself, which then cannot be asleep on the old signal.
  call([&] {
    const std::lock_guard lock(mutex_);
    signal_ = signal != nullptr ? signal : &own_signal_;
  });
}

void MpiThread::submit(Job& job) {
  job.requests.clear();
  std::unique_lock lock(mutex_);
  submitted_.push_back(&job);
  signal_->wake();
  job.finished.wait(lock, [&] { return job.done; });
}

void MpiThread::serve() {
  pthread_setname_np(pthread_self(), "mpi");
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  prctl(PR_SET_TIMERSLACK, 1000);  // the default of 50 us would outlast the short pauses

  std::vector<Job*> fresh;
  std::vector<Job*> running;
  fresh.reserve(kExpectedJobs);
  running.reserve(kExpectedJobs);
  auto pause = kShortestPause;
  while (true) {
    {
      const std::lock_guard lock(mutex_);
      if (closing_) break;
      fresh.swap(submitted_);
    }
    for (Job* job : fresh) {
      job->post(job->requests);
      running.push_back(job);
    }
    const bool active = advance(running) || !fresh.empty();
    fresh.clear();
    pause = pause_after(active ? 0us : pause);
    signal_->sleep_for(running.empty() ? 1s : pause);
  }
  MPI_Finalize();
}

// Releases the callers whose requests are complete, and says whether there were any.
bool MpiThread::advance(std::vector<Job*>& running) {
  const auto release_if_complete = [this](Job* job) {
    int complete = 0;
    // A call that finds work undone advances it without looking again, hence the second try.
    for (int attempt = 0; attempt < 2 && complete == 0; ++attempt) {
      MPI_Testall(static_cast<int>(job->requests.size()), job->requests.data(), &complete,
                  MPI_STATUSES_IGNORE);
    }
    if (complete == 0) return false;
    const std::lock_guard lock(mutex_);
    job->done = true;
    job->finished.notify_one();
    return true;
  };
  return std::erase_if(running, release_if_complete) > 0;
}

std::chrono::microseconds MpiThread::pause_after(std::chrono::microseconds last) const {
  const bool host_waits = own_signal_.idle();
  if (!host_waits && !signal_->idle()) return kPauseWhenBusy;
  return last == kPauseWhenBusy ? kShortestPause
                                : std::clamp(2 * last, kShortestPause, kLongestPauseWhenIdle);
}

}  // namespace stagecraft
