#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "launch/commands/compare/output.h"

namespace stagecraft::compare {
namespace {

using Json = nlohmann::ordered_json;

Json identity_of(const Entry& entry) {
  const Setting& setting = entry.setting;
  return {{"schedule", entry.schedule},
          {"label", entry.label},
          {"ranks", setting.ranks},
          {"replicas", setting.replicas},
          {"microbatches", setting.microbatches},
          {"microbatch_size", setting.microbatch_size},
          {"compute_speed", setting.compute_speed},
          {"network_speed", setting.network_speed}};
}

Json layout_of(const Entry& entry) {
  Json json = {{"stages", entry.stages}, {"split", entry.split}};
  for (const RankMemory& memory : entry.memory) {
    json["weight_bytes"].push_back(memory.weights);
    json["gradient_bytes"].push_back(memory.gradients);
    json["optimizer_bytes"].push_back(memory.optimizer);
    json["total_bytes"].push_back(memory.total());
  }
  return json;
}

Json json_of(const Comparison& comparison, const Entry& entry, Level level,
             const Figures& figures) {
  Json json = {
      {"step_seconds", figures.step},
      {"tokens_per_second", comparison.tokens_per_second(entry, figures)},
      {"makespan", figures.makespan ? Json(*figures.makespan) : Json()},
      {"span", figures.span},
      {"bubble_makespan", figures.makespan ? Json(figures.bubble(*figures.makespan)) : Json()},
      {"bubble_span", figures.bubble(figures.span)},
      {"peak_activation_bytes", figures.peak_activations()}};
  if (level != kFormula) json["activation_bytes"] = figures.activations;
  if (level < kSimulated) return json;
  for (const auto& rank : level == kSimulated ? entry.simulated_ranks : entry.measured_ranks) {
    json["compute_seconds"].push_back(rank.compute);
    json["optimizer_seconds"].push_back(rank.optimizer);
    json["wait_seconds"].push_back(rank.wait);
  }
  return json;
}

// A spreadsheet would run text that starts like a formula.
std::string csv_text(const std::string& text) {
  std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell.find_first_of(",;\"\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

// A list of numbers is one cell, with spaces between them.
std::string csv_cell(const Json& value) {
  if (value.is_null()) return "";
  if (value.is_string()) return csv_text(value);
  std::string numbers = value.dump();
  std::ranges::replace(numbers, ',', ' ');
  return value.is_array() ? numbers.substr(1, numbers.size() - 2) : numbers;
}

constexpr std::array kColumns = {"schedule",
                                 "label",
                                 "ranks",
                                 "replicas",
                                 "microbatches",
                                 "microbatch_size",
                                 "compute_speed",
                                 "network_speed",
                                 "stages",
                                 "level",
                                 "step_seconds",
                                 "tokens_per_second",
                                 "makespan",
                                 "span",
                                 "bubble_makespan",
                                 "bubble_span",
                                 "peak_activation_bytes",
                                 "activation_bytes",
                                 "weight_bytes",
                                 "gradient_bytes",
                                 "optimizer_bytes",
                                 "total_bytes",
                                 "split",
                                 "refusal"};

std::string csv_row(const Json& record) {
  std::string row;
  for (const char* column : kColumns) row += csv_cell(record.value(column, Json())) + ',';
  row.back() = '\n';
  return row;
}

}  // namespace

std::string comparison_csv(const Comparison& comparison) {
  Json headings;
  for (const char* column : kColumns) headings[column] = column;
  std::string text = csv_row(headings);
  for (const Entry& entry : comparison.entries) {
    if (!entry.refusal.empty()) {
      Json record = identity_of(entry);
      record["refusal"] = entry.refusal;
      text += csv_row(record);
    }
    for (const Level level : kLevels) {
      const std::optional<Figures>& figures = entry.levels[level];
      if (!figures) continue;
      Json record = identity_of(entry);
      record["stages"] = entry.stages;
      record["level"] = kLevelNames[level];
      record.update(json_of(comparison, entry, level, *figures));
      if (level >= kSimulated) record.update(layout_of(entry));
      if (level == kMeasured) record.erase("total_bytes");  // which has the planned activations
      text += csv_row(record);
    }
  }
  return text;
}

std::string comparison_json(const Comparison& comparison) {
  Json json = {{"model", comparison.model},
               {"costs", comparison.costs},
               {"measured_on", comparison.device.empty() ? Json() : Json(comparison.device)},
               {"notes", comparison.notes}};
  for (const Entry& entry : comparison.entries) {
    Json record = identity_of(entry);
    record.update(entry.refusal.empty() ? layout_of(entry) : Json{{"refusal", entry.refusal}});
    for (const Level level : kLevels) {
      const std::optional<Figures>& figures = entry.levels[level];
      record[std::string(kLevelNames[level])] =
          figures ? json_of(comparison, entry, level, *figures) : Json();
    }
    if (const std::optional<double> error = entry.error()) record["error"] = *error;
    json["results"].push_back(record);
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace stagecraft::compare
