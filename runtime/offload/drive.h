#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace stagecraft {

// A rank's file in one offload folder. It has no name, so jobs can share the folder, and nothing is
// left there however the process ends.
class Drive {
 public:
  // Throws std::invalid_argument if the folder cannot hold a file.
  explicit Drive(std::string folder);
  virtual ~Drive();
  Drive(const Drive&) = delete;
  Drive& operator=(const Drive&) = delete;

  // Tries to switch to GPUDirect Storage. If that does not work, returns the reason.
  std::string try_direct_access(Device& device);
  DirectFile* direct_file() const { return direct_.get(); }

  const std::string& folder() const { return folder_; }
  bool bypasses_cache() const { return bypasses_cache_; }
  bool lies_in_memory() const;

  // These throw std::runtime_error. Addresses, sizes and offsets are whole pages. The memory is the
  // device's if there is a direct file, and else the host's.
  void reserve(std::int64_t bytes);
  void write(const std::byte* from, std::int64_t bytes, std::int64_t offset);
  void read(std::byte* to, std::int64_t bytes, std::int64_t offset);

 protected:
  // As pwrite and pread.
  virtual std::int64_t write_some(const std::byte* from, std::int64_t bytes, std::int64_t offset);
  virtual std::int64_t read_some(std::byte* to, std::int64_t bytes, std::int64_t offset);

 private:
  template <typename Move>
  void move_all(const char* verb, std::int64_t bytes, const Move& move) const;

  std::string folder_;
  int descriptor_;
  bool bypasses_cache_;
  std::unique_ptr<DirectFile> direct_;
};

using Drives = std::vector<std::unique_ptr<Drive>>;

}  // namespace stagecraft
