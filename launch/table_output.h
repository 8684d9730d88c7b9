#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "launch/flags/flags.h"
#include "scheduler/evaluate.h"

namespace stagecraft {

std::string percent_text(double share);
std::string number_text(double value);
std::string json_text(const nlohmann::ordered_json& json);

// What `schedule` and `plan` print and save of a table, and the flags that choose it.
class TableOutput {
 public:
  using Rows = std::vector<std::vector<std::string>>;

  void declare(Flags& flags);
  bool is_json() const { return json_; }
  const std::string& path() const { return path_; }

  // Refuses a size that will not do, before any work.
  void check_size(std::int64_t forwards) const;

  // Evaluates the table, and writes the file if there is one.
  void take(std::string name, Table table, const Costs& costs, std::optional<double> memory_limit);
  const Evaluation& evaluation() const { return evaluation_; }

  // With more fields, or with more rows of a label, a time and a bubble.
  void print_json(const nlohmann::ordered_json& more) const;
  void print_text(const Rows& more) const;
  std::vector<std::string> time_row(std::string label, double time) const;

 private:
  std::string heading() const;

  std::string path_;
  std::string csv_ = "compute";
  bool json_ = false;
  bool no_ops_ = false;

  std::string name_;
  Table table_;
  Evaluation evaluation_;
  Timeline timeline_;  // empty unless something needs it
};

}  // namespace stagecraft
