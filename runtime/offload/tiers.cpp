#include "runtime/offload/tiers.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <random>

#include "comm/gather.h"
#include "runtime/offload/disk_queue.h"
#include "runtime/offload/host_pool.h"
#include "runtime/units.h"
#include "scheduler/timing/statistics.h"

namespace stagecraft {
namespace {

constexpr std::int64_t kLeastProbeBytes = 1 << 20;
constexpr std::int64_t kMostProbeBytes = 32 << 20;
constexpr double kChecksumRate = 1e10;  // about what one core reads from memory
constexpr int kProbeCopies = 7;         // each to a place of its own

// Random, since some drives compress.
Buffer noise_on(Device& device, Stream& stream, std::int64_t bytes) {
  std::vector<std::uint64_t> block(kLeastProbeBytes / sizeof(std::uint64_t));
  std::ranges::generate(block, std::mt19937_64());
  Buffer buffer = device.allocate(bytes, Memory::device);
  for (std::int64_t done = 0; done < bytes; done += kLeastProbeBytes) {
    stream.copy(buffer.get() + done, block.data(), kLeastProbeBytes, Copy::host_to_device);
  }
  stream.synchronize();
  return buffer;
}

TierChannel measure(ProcessGroup& group, Device& device, Tier tier, const Drives& drives,
                    std::int64_t copy_bytes) {
  const std::int64_t bytes = round_up(std::min(copy_bytes, kMostProbeBytes), kLeastProbeBytes);
  std::unique_ptr<Stream> stream;
  Buffer source;
  std::optional<HostPool> host;
  std::optional<DiskQueue> disk;
  group.agree([&] {
    stream = device.make_stream("offload probe", Priority::high);
    source = noise_on(device, *stream, bytes);
    if (tier == Tier::host) host.emplace(device, kProbeCopies * bytes);
    if (tier == Tier::ssd) disk.emplace(device, drives, kProbeCopies * bytes);
  });
  const auto copy_and_wait = [&](const Instruction& copy) {
    if (host) {
      host->enqueue(copy, source.get(), *stream);
      return stream->synchronize();
    }
    DiskQueue::Job job = disk->prepare(copy, source.get());
    disk->enqueue(job);
    disk->await(job);
  };
  const auto seconds = [&](Action action, std::int64_t size) {
    std::vector<double> times;
    group.agree([&] {
      for (int copy = 0; copy < kProbeCopies; ++copy) {
        const auto start = std::chrono::steady_clock::now();
        copy_and_wait({.action = action, .operands = {0}, .extents = {{copy * bytes, size}}});
        times.push_back(
            std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
      }
    });
    return std::ranges::max(gather(group, median(times)));
  };
  seconds(Action::store, bytes);  // memory and disks are slower the first time
  TierChannel channel{.store_rate = bytes / seconds(Action::store, bytes),
                      .load_rate = bytes / seconds(Action::load, bytes)};
  channel.latency = seconds(Action::store, kPageBytes);
  return channel;
}

// Returns where the drives are, and how they are reached.
std::string open_drives(const Compute& compute, const MemoryDescription& memory, Tiers& tiers) {
  std::vector<std::string> parts;
  for (const std::string& folder :
       memory.folders.empty() ? std::vector<std::string>{"."} : memory.folders) {
    Drive& drive = *tiers.drives.emplace_back(std::make_unique<Drive>(folder));
    if (compute.on_gpu()) {
      const std::string why_not =
          memory.gpudirect ? drive.try_direct_access(*compute.device) : "--gpudirect is off";
      if (!why_not.empty()) {
        tiers.notices.push_back(
            fmt::format("GPUDirect Storage is not in use for '{}': {}", folder, why_not));
      }
    }
    if (drive.lies_in_memory()) {
      tiers.notices.push_back(fmt::format("'{}' is on no disk, but in the host's memory", folder));
    } else if (!drive.bypasses_cache()) {
      tiers.notices.push_back(
          fmt::format("'{}' refuses O_DIRECT, so offload goes through the page cache", folder));
    }
    parts.push_back(fmt::format("'{}' ({})", folder,
                                drive.direct_file() != nullptr ? "GPUDirect Storage"
                                : drive.bypasses_cache()       ? "O_DIRECT"
                                                               : "buffered"));
  }
  return fmt::format("{}", fmt::join(parts, " and "));
}

}  // namespace

TierChannel channel_to(Tier tier, const MemoryDescription& memory, DeviceKind device,
                       const TierChannel& measured) {
  TierChannel channel = measured;
  channel.tier = tier;
  if (memory.rate) channel.store_rate = channel.load_rate = *memory.rate;
  if (device == DeviceKind::cpu)
    channel.compute_per_byte = 1 / (tier == Tier::host ? channel.store_rate : kChecksumRate);
  if (tier == Tier::host) channel.capacity = memory.host_bytes.value_or(channel.capacity);
  return channel;
}

Tiers open_tiers(ProcessGroup& group, const Compute& compute, const std::vector<Tier>& wanted,
                 const MemoryDescription& memory, std::optional<std::int64_t> probe_bytes) {
  Tiers tiers;
  for (const Tier tier : wanted) {
    std::string description = "pinned host memory";
    if (tier == Tier::ssd) {
      group.agree([&] { description = open_drives(compute, memory, tiers); });
    } else if (!compute.on_gpu()) {
      tiers.notices.emplace_back(
          "a CPU's device memory is the host's, so only --offload ssd shrinks the process");
    }

    const DeviceInfo& device = compute.device->info();
    TierChannel measured;
    if (probe_bytes && !memory.rate && !device.emulated) {
      measured = measure(group, *compute.device, tier, tiers.drives, *probe_bytes);
      description +=
          fmt::format(", measured at {}/s out and {}/s back for a rank",
                      format_bytes(measured.store_rate), format_bytes(measured.load_rate));
    }
    tiers.channels.push_back(channel_to(tier, memory, device.kind, measured));
    tiers.descriptions.push_back(description);
  }
  return tiers;
}

}  // namespace stagecraft
