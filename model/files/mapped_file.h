#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace stagecraft {

// A user's file, read in place: only the pages that are touched come from the disk.
class MappedFile {
 public:
  // Throws std::invalid_argument if the path is not a regular file that can be read.
  explicit MappedFile(std::string path);

  const std::string& path() const { return path_; }
  std::string_view bytes() const { return {data_.get(), size_}; }
  std::int64_t size() const { return static_cast<std::int64_t>(size_); }

 private:
  std::string path_;
  std::size_t size_ = 0;
  std::unique_ptr<char, std::function<void(char*)>> data_;
};

// Reads a value at any alignment. Gives zero for a place past the end.
template <typename T>
T load(std::string_view bytes, std::size_t place) {
  T value = 0;
  if (bytes.size() >= place + sizeof value) std::memcpy(&value, bytes.data() + place, sizeof value);
  return value;
}

}  // namespace stagecraft
