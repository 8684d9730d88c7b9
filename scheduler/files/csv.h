#pragma once

#include <functional>
#include <string_view>

namespace stagecraft {

struct CsvCell {
  int row;  // from 1, as a spreadsheet counts them
  int column;
  std::string_view text;  // without quotes and outer blanks; valid only during the visit
};

// Parses UTF-8 text with libcsv, and visits the cells that are not empty. A comma, a semicolon or a
// tab ends a cell unless it is quoted. A semicolon within parentheses does not, because PyTorch
// writes "(0F1;0B0)OVERLAP_F_B" without quotes. Throws std::invalid_argument for an open quote.
void visit_csv_cells(std::string_view text, const std::function<void(const CsvCell&)>& visit);

}  // namespace stagecraft
