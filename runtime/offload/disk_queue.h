#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <map>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include "runtime/offload/drive.h"
#include "scheduler/lowering/plan.h"

namespace stagecraft {

// Copies between device memory and a rank's drives, over which the tier's places are striped. It is
// a stream that runs on the host, since a CUDA stream can neither do I/O nor wait for it: jobs run
// in order, each shared out among several threads. What is read must have the checksum of what was
// written.
class DiskQueue {
 public:
  struct Interval {
    std::chrono::steady_clock::time_point start;
    std::chrono::steady_clock::time_point end;
  };

  // One store or load, to be run in every step. It must stay where it is while it is queued.
  struct Job {
    struct Piece {
      std::byte* data;
      std::int64_t bytes;
      Drive* drive;
      std::int64_t offset;
      std::uint64_t* checksum;
    };

    bool stores = false;
    std::vector<Piece> pieces;
    std::vector<const Event*> waits;  // each must be recorded before every `enqueue`

    // The queue sets these in each run.
    Job* next = nullptr;
    std::uint64_t ticket = 0;
    Interval interval;
  };

  // Reserves the tier's bytes. The device and the drives must outlive the queue. Its destructor
  // does not wait for the jobs that have not begun.
  DiskQueue(Device& device, const Drives& drives, std::int64_t bytes);

  // For a store or a load, whose operands are offsets from `arena`.
  Job prepare(const Instruction& copy, std::byte* arena);
  void enqueue(Job& job);
  // These block until the job, or every job, has ended. After a failure no job does anything, and
  // they throw it.
  void await(const Job& job) { await_ticket(job.ticket); }
  void synchronize() { await_ticket(issued_); }

 private:
  // A GPU's bytes pass through pinned memory, unless the drive has a direct file.
  struct Worker {
    std::unique_ptr<Stream> stream;
    Buffer pinned;
    std::byte* staging = nullptr;
    std::jthread thread;
  };

  void serve(Worker& worker, const std::stop_token& stop);
  static void store(const Job::Piece& piece, Worker& worker);
  static void load(const Job::Piece& piece, Worker& worker);
  static std::uint64_t checksum(const Job::Piece& piece, const std::byte* data, Worker& worker);
  void await_ticket(std::uint64_t ticket);

  Device& device_;
  const Drives& drives_;
  std::map<std::int64_t, std::uint64_t> checksums_;  // by each piece's place

  std::mutex mutex_;
  std::condition_variable_any work_;
  std::condition_variable progress_;
  Job* first_ = nullptr;
  Job* last_ = nullptr;
  std::size_t taken_ = 0;  // of the first job's pieces
  std::size_t ended_ = 0;
  std::uint64_t issued_ = 0;
  std::uint64_t finished_ = 0;
  std::exception_ptr failure_;
  std::vector<Worker> workers_;  // last, so that they stop first
};

}  // namespace stagecraft
