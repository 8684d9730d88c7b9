#pragma once

#include <string>
#include <vector>

#include "runtime/measure/compare/entry.h"

// The files that `stagecraft compare` writes.
namespace stagecraft::compare {

std::string json_of(const Comparison& comparison);
// A row for each level of each entry. An entry that was refused has one row, with the refusal.
std::string csv_of(const Comparison& comparison);

std::vector<std::string> metric_names();
// Plots the metric against one swept quantity, with a panel for each combination of the others.
std::string svg_of(const Comparison& comparison, const std::string& metric_name);

}  // namespace stagecraft::compare
