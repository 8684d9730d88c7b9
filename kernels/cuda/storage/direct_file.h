#pragma once

#include "kernels/device.h"

namespace stagecraft::cuda {

// Opens the file through cuFile, but only if the transfers will really use GPUDirect Storage.
DirectAccess open_direct_file(int descriptor);

// Implements DirectFile::checksum.
std::uint64_t checksum_on_device(const std::byte* data, std::int64_t bytes, Stream& stream,
                                 std::byte* scratch);

}  // namespace stagecraft::cuda
