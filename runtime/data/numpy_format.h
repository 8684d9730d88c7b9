#pragma once

#include <string_view>

#include "model/files/mapped_file.h"
#include "runtime/data/token_layout.h"

namespace stagecraft {

inline constexpr std::string_view kNumpyMagic = "\x93NUMPY";

// Returns the layout of a file from `numpy.save`. The rows of a matrix follow one another. Throws
// std::invalid_argument unless it is one whole array of integers.
TokenLayout numpy_layout(const MappedFile& file);

}  // namespace stagecraft
