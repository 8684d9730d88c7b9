#include "model/files/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "model/files/json_record.h"

namespace stagecraft {
namespace {

constexpr std::uint64_t kLargestHeader = 100'000'000;  // the format's own limit

float from_fp16(std::uint16_t bits) {
  const std::uint32_t size = bits & 0x7fffU;
  const std::uint32_t bias = size >= 0x7c00 ? 255 - 31 : 127 - 15;  // infinities and NaN stay so
  const float value = size < 0x400 ? static_cast<float>(size) * 0x1p-24F
                                   : std::bit_cast<float>((size << 13) + (bias << 23));
  return (bits & 0x8000) != 0 ? -value : value;
}

constexpr const char* kRemedy = "fetch it again (with Git LFS, if it came from a repository)";

[[noreturn]] void refuse(const MappedFile& file, const std::string& why) {
  throw std::invalid_argument(
      fmt::format("'{}' is not a whole safetensors file: {}; {}", file.path(), why, kRemedy));
}

StoredTensor tensor_of(const std::string& name, const JsonField& entry, std::string_view data,
                       const MappedFile& file) {
  StoredTensor tensor{.dtype = entry["dtype"].text()};
  std::vector<std::int64_t> range;
  read_record(entry["shape"], tensor.shape);
  read_record(entry["data_offsets"], range);
  if (range.size() != 2 || range[0] > range[1] || range[1] > std::ssize(data)) {
    refuse(file,
           fmt::format("'{}' lies at {}, outside the {} bytes of data", name, range, data.size()));
  }
  tensor.bytes = data.substr(range[0], range[1] - range[0]);

  std::int64_t bytes = tensor.dtype == "F32" ? 4 : 2;
  for (const std::int64_t extent : tensor.shape) {
    if (bytes < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) bytes = -1;
  }
  if (tensor.is_float() && bytes != std::ssize(tensor.bytes)) {
    refuse(file, fmt::format("'{}' has {} bytes, which does not fit its shape {}", name,
                             tensor.bytes.size(), tensor.shape));
  }
  return tensor;
}

}  // namespace

void StoredTensor::read(float* out) const {
  const auto widen = [&](const auto& from_16_bits) {
    for (std::size_t place = 0; place + 2 <= bytes.size(); place += 2)
      *out++ = from_16_bits(load<std::uint16_t>(bytes, place));
  };
  if (dtype == "F32") bytes.copy(reinterpret_cast<char*>(out), bytes.size());
  if (dtype == "F16") widen(from_fp16);
  if (dtype == "BF16") widen(from_bf16);
}

std::map<std::string, StoredTensor> read_safetensors(const MappedFile& file) {
  const std::string_view bytes = file.bytes();
  if (bytes.size() < 8) refuse(file, fmt::format("it has only {} bytes", bytes.size()));
  const auto header_size = load<std::uint64_t>(bytes, 0);
  if (header_size > kLargestHeader || header_size > bytes.size() - 8) {
    refuse(file,
           fmt::format("it claims a header of {} bytes, but has room for at most {}", header_size,
                       std::min<std::uint64_t>(kLargestHeader, bytes.size() - 8)));
  }

  std::map<std::string, StoredTensor> tensors;
  const JsonField header(parse_json_object(bytes.substr(8, header_size), file.path()), file.path(),
                         kRemedy);
  for (const auto& [name, entry] : header.members()) {
    if (name != "__metadata__")
      tensors.emplace(name, tensor_of(name, entry, bytes.substr(8 + header_size), file));
  }
  return tensors;
}

std::string safetensors_header(const std::vector<PlannedTensor>& tensors, DType dtype) {
  std::string json = R"({"__metadata__":{"format":"pt"})";
  std::int64_t offset = 0;
  for (const auto& [name, shape] : tensors) {
    std::int64_t bytes = size_of(dtype);
    for (const std::int64_t extent : shape) bytes *= extent;
    json += fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name,
                        dtype == DType::bf16 ? "BF16" : "F32", fmt::join(shape, ","), offset,
                        offset + bytes);
    offset += bytes;
  }
  json += '}';
  json.resize(round_up(std::ssize(json), 8), ' ');
  const std::uint64_t size = json.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + json;
}

}  // namespace stagecraft
