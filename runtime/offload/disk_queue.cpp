#include "runtime/offload/disk_queue.h"

#include <fmt/core.h>
#include <pthread.h>
#include <xxhash.h>

#include <algorithm>
#include <stdexcept>

namespace stagecraft {
namespace {

constexpr std::int64_t kStripeBytes = 4 << 20;
constexpr int kWorkersPerDrive = 4;  // so that some wait for it while others copy and sum

std::byte* page_aligned(std::byte* data) {
  const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(data));
  return data + (round_up(address, kPageBytes) - address);
}

}  // namespace

DiskQueue::DiskQueue(Device& device, const Drives& drives, std::int64_t bytes)
    : device_(device), drives_(drives), workers_(kWorkersPerDrive * drives.size()) {
  const std::int64_t share =
      ceil_div(ceil_div(bytes, kStripeBytes), std::ssize(drives)) * kStripeBytes;
  for (const auto& drive : drives) drive->reserve(std::min(bytes, share));
  for (Worker& worker : workers_) {
    if (device.info().kind != DeviceKind::cpu) {
      worker.stream = device.make_stream("disk", Priority::high);
      worker.pinned =
          device.allocate(std::min(bytes, kStripeBytes) + kPageBytes, Memory::pinned_host);
      worker.staging = page_aligned(worker.pinned.get());
    }
    worker.thread =
        std::jthread([this, &worker](const std::stop_token& stop) { serve(worker, stop); });
  }
}

DiskQueue::Job DiskQueue::prepare(const Instruction& copy, std::byte* arena) {
  Job job;
  job.stores = copy.action == Action::store;
  for (std::size_t index = 0; index < copy.extents.size(); ++index) {
    const Extent& extent = copy.extents[index];
    for (std::int64_t done = 0; done < extent.bytes; done += job.pieces.back().bytes) {
      const std::int64_t stripe = (extent.place + done) / kStripeBytes;
      const std::int64_t within = (extent.place + done) % kStripeBytes;
      job.pieces.push_back({.data = arena + copy.operands[index] + done,
                            .bytes = std::min(extent.bytes - done, kStripeBytes - within),
                            .drive = drives_[stripe % std::ssize(drives_)].get(),
                            .offset = stripe / std::ssize(drives_) * kStripeBytes + within,
                            .checksum = &checksums_[extent.place + done]});
    }
  }
  return job;
}

void DiskQueue::enqueue(Job& job) {
  const std::lock_guard lock(mutex_);
  job.ticket = ++issued_;
  job.next = nullptr;
  (first_ == nullptr ? first_ : last_->next) = &job;
  last_ = &job;
  if (first_ == &job) work_.notify_all();
}

void DiskQueue::await_ticket(std::uint64_t ticket) {
  std::unique_lock lock(mutex_);
  progress_.wait(lock, [&] { return finished_ >= ticket; });
  if (failure_) std::rethrow_exception(failure_);
}

void DiskQueue::serve(Worker& worker, const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "disk");
  device_.attach_thread();
  std::unique_lock lock(mutex_);
  const auto has_work = [this] { return first_ != nullptr && taken_ < first_->pieces.size(); };
  while (work_.wait(lock, stop, has_work) && !stop.stop_requested()) {
    Job& job = *first_;
    const std::size_t piece = taken_++;
    if (!failure_) {
      lock.unlock();
      std::exception_ptr thrown;
      try {
        for (const Event* event : job.waits) event->synchronize();
        if (piece == 0) job.interval.start = std::chrono::steady_clock::now();
        (job.stores ? store : load)(job.pieces[piece], worker);
      } catch (...) {
        thrown = std::current_exception();
      }
      lock.lock();
      if (!failure_) failure_ = thrown;
    }
    if (++ended_ < job.pieces.size()) continue;
    job.interval.end = std::chrono::steady_clock::now();
    first_ = job.next;
    taken_ = ended_ = 0;
    ++finished_;
    progress_.notify_all();
    work_.notify_all();
  }
}

void DiskQueue::store(const Job::Piece& piece, Worker& worker) {
  const std::byte* data = piece.data;
  if (worker.stream && piece.drive->direct_file() == nullptr) {
    worker.stream->copy(worker.staging, piece.data, piece.bytes, Copy::device_to_host);
    worker.stream->synchronize();
    data = worker.staging;
  }
  *piece.checksum = checksum(piece, data, worker);
  piece.drive->write(data, piece.bytes, piece.offset);
}

void DiskQueue::load(const Job::Piece& piece, Worker& worker) {
  const bool staged = worker.stream && piece.drive->direct_file() == nullptr;
  std::byte* data = staged ? worker.staging : piece.data;
  piece.drive->read(data, piece.bytes, piece.offset);
  if (checksum(piece, data, worker) != *piece.checksum) {
    throw std::runtime_error(fmt::format(
        "{} bytes that offload read back from '{}' differ from those that it wrote, and "
        "nothing has been trained on them; check that disk, or give another --offload-dir",
        piece.bytes, piece.drive->folder()));
  }
  if (!staged) return;
  worker.stream->copy(piece.data, data, piece.bytes, Copy::host_to_device);
  worker.stream->synchronize();
}

std::uint64_t DiskQueue::checksum(const Job::Piece& piece, const std::byte* data, Worker& worker) {
  const DirectFile* direct = piece.drive->direct_file();
  return direct != nullptr ? direct->checksum(data, piece.bytes, *worker.stream, worker.staging)
                           : XXH3_64bits(data, piece.bytes);
}

}  // namespace stagecraft
