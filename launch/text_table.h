#pragma once

#include <string>
#include <vector>

namespace stagecraft {

// Aligns rows of cells in columns. The first `left` columns are flush left, and the rest flush
// right.
std::string text_table(const std::vector<std::vector<std::string>>& rows, std::size_t left);

}  // namespace stagecraft
