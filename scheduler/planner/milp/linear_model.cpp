#include "scheduler/planner/milp/linear_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <stdexcept>
#include <unordered_map>

namespace stagecraft::planner {
namespace {

constexpr double kNegligible = 1e-10;

// The same sum, with the terms of each variable combined.
Linear collected(Linear sum) {
  std::ranges::sort(sum.terms);
  Linear result = sum.constant;
  for (const auto& [variable, factor] : sum.terms) {
    if (result.is_constant() || result.terms.back().first != variable) {
      result.terms.emplace_back(variable, 0);
    }
    result.terms.back().second += factor;
  }
  std::erase_if(result.terms, [](const auto& term) { return std::abs(term.second) < kNegligible; });
  return result;
}

}  // namespace

double Linear::value(const std::vector<double>& solution) const {
  double sum = constant;
  for (const auto& [variable, factor] : terms) sum += factor * solution[variable];
  return sum;
}

Linear& Linear::operator+=(const Linear& other) {
  constant += other.constant;
  terms.insert(terms.end(), other.terms.begin(), other.terms.end());
  return *this;
}

Linear operator*(double factor, Linear sum) {
  sum.constant *= factor;
  for (auto& term : sum.terms) term.second *= factor;
  return sum;
}

Linear LinearModel::add_continuous(std::string name, double lower, double upper) {
  Linear variable;
  variable.terms.emplace_back(variables_.size(), 1);
  variables_.push_back({std::move(name), lower, upper, false});
  return variable;
}

Linear LinearModel::add_named_binary(std::string name) {
  Linear variable = add_continuous(std::move(name), 0, 1);
  variables_.back().is_binary = true;
  return variable;
}

Linear LinearModel::add_binary(std::string_view name) {
  return add_named_binary(fmt::format("{}{}", name, variables_.size()));
}

double LinearModel::lowest(const Linear& sum) const {
  double low = sum.constant;
  for (const auto& [variable, factor] : collected(sum).terms) {
    low += factor * (factor > 0 ? variables_[variable].lower : variables_[variable].upper);
  }
  return low;
}

void LinearModel::require(const Linear& larger, const Linear& smaller) {
  Linear row = collected(larger - smaller);
  if (lowest(row) < -kNegligible) rows_.push_back(std::move(row));
}

void LinearModel::require_if(const Linear& condition, const Linear& larger, const Linear& smaller) {
  const double shortfall = highest(smaller - larger);
  if (shortfall > 0 && !condition.is(0)) require(larger + shortfall * (1 - condition), smaller);
}

int LinearModel::binaries() const {
  return static_cast<int>(std::ranges::count_if(variables_, &Variable::is_binary));
}

std::string LinearModel::to_mps(double scale) const {
  std::string text =
      "* stagecraft planning model, version 1\nNAME stagecraft FREE\nROWS\n N time\n";
  std::vector<std::vector<std::pair<std::size_t, double>>> columns(variables_.size());
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    text += fmt::format(" G r{}\n", row);
    for (const auto& [variable, factor] : rows_[row].terms)
      columns[variable].emplace_back(row, factor);
  }
  text += "COLUMNS\n";
  for (std::size_t index = 0; index < variables_.size(); ++index) {
    const std::string& name = variables_[index].name;
    const bool is_binary = variables_[index].is_binary;
    if (is_binary && !variables_[index - 1].is_binary) text += " marker 'MARKER' 'INTORG'\n";
    if (index == 0 || columns[index].empty()) {
      text += fmt::format(" {} time {}\n", name, index == 0 ? scale : 0);
    }
    for (const auto& [row, factor] : columns[index]) {
      text += fmt::format(" {} r{} {}\n", name, row, factor);
    }
    if (is_binary && (index + 1 == variables_.size() || !variables_[index + 1].is_binary)) {
      text += " marker 'MARKER' 'INTEND'\n";
    }
  }
  text += "RHS\n";
  for (std::size_t row = 0; row < rows_.size(); ++row) {
    if (rows_[row].constant != 0) text += fmt::format(" rhs r{} {}\n", row, -rows_[row].constant);
  }
  text += "BOUNDS\n";
  for (const Variable& variable : variables_) {
    if (variable.lower != 0)
      text += fmt::format(" LO bound {} {}\n", variable.name, variable.lower);
    text += fmt::format(" UP bound {} {}\n", variable.name, variable.upper);
  }
  return text + "ENDATA\n";
}

// All four solvers write a value directly after its variable's name. HiGHS later names the
// variables again with their duals, so only the first value counts.
std::vector<double> LinearModel::parse_solution(std::string_view text) const {
  std::unordered_map<std::string_view, std::size_t> unread;
  for (std::size_t index = 0; index < variables_.size(); ++index)
    unread[variables_[index].name] = index;
  constexpr std::string_view kGaps = " \t\r\n,;=\"";
  const auto next_word = [&] {
    text.remove_prefix(std::min(text.find_first_not_of(kGaps), text.size()));
    const std::string_view word = text.substr(0, text.find_first_of(kGaps));
    text.remove_prefix(word.size());
    return word;
  };
  std::vector<double> values(variables_.size());
  for (std::string_view word = next_word(); !word.empty(); word = next_word()) {
    const auto found = unread.find(word);
    if (found == unread.end()) continue;
    const std::string_view number = next_word();
    double& value = values[found->second];
    const auto [end, error] = std::from_chars(number.begin(), number.end(), value);
    if (error != std::errc() || end != number.end() || !std::isfinite(value)) {
      throw std::invalid_argument(fmt::format(
          "{} is not followed by a number; write each variable's name, and then its value", word));
    }
    unread.erase(found);
  }
  if (unread.size() == variables_.size()) {
    throw std::invalid_argument(
        "it has none of the model's variables; name the solution file that the solver wrote");
  }
  return values;
}

}  // namespace stagecraft::planner
