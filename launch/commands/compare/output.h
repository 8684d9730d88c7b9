#pragma once

#include <span>
#include <string>
#include <vector>

#include "launch/commands/compare/entry.h"

// A comparison for people, for programs and as a picture.
namespace stagecraft::compare {

std::string describe_sources(const Comparison& comparison);
// The entries of one setting, with the levels side by side.
std::string describe_entries(const Comparison& comparison, std::span<const Entry> entries,
                             bool per_rank);
std::string describe_setting(const Setting& setting);

// A row for each level of each entry, or one with its refusal.
std::string comparison_csv(const Comparison& comparison);
std::string comparison_json(const Comparison& comparison);

std::vector<std::string> metric_names();
// The metric against one swept quantity, with a panel for each combination of the others.
std::string comparison_svg(const Comparison& comparison, const std::string& metric);

}  // namespace stagecraft::compare
