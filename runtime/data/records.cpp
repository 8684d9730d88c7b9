#include "runtime/data/records.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <optional>

#include "model/files/json_file.h"
#include "scheduler/files/text.h"

namespace stagecraft {
namespace {

using Json = nlohmann::json;

constexpr const char* kOnePerLine = "put one object on each line, as `jq -c` does";

// Whether the text starts with an escape from \uD800 to \uDBFF, or else from \uDC00 to \uDFFF.
bool starts_surrogate(std::string_view text, bool high) {
  if (text.size() < 6 || !text.starts_with("\\u")) return false;
  unsigned code = 0;
  std::from_chars(text.data() + 2, text.data() + 6, code, 16);
  return code >> 10 == (high ? 0xd800 : 0xdc00) >> 10;
}

// Turns what Python's json.dumps writes into standard JSON, in which NaN and the infinities are
// null, and `stand_in` takes the place of an unpaired surrogate.
std::string standard_json(std::string_view line, std::string_view stand_in) {
  constexpr std::array<std::string_view, 3> kNonNumbers = {"NaN", "Infinity", "-Infinity"};
  std::string json;
  bool in_string = false;
  const auto take = [&](std::size_t count, std::string_view spelling) {
    json += spelling;
    line.remove_prefix(std::min(count, line.size()));
  };
  const auto keep = [&](std::size_t count) { take(count, line.substr(0, count)); };
  while (!line.empty()) {
    const auto starts = [&](std::string_view word) { return line.starts_with(word); };
    const auto* word = std::ranges::find_if(kNonNumbers, starts);
    if (!in_string && word != kNonNumbers.end()) {
      take(word->size(), "null");
    } else if (starts_surrogate(line, true) && starts_surrogate(line.substr(6), false)) {
      keep(12);
    } else if (starts_surrogate(line, true) || starts_surrogate(line, false)) {
      take(6, stand_in);
    } else {
      if (line[0] == '"') in_string = !in_string;
      keep(line[0] == '\\' ? 2 : 1);
    }
  }
  return json;
}

Json parse_record(std::string_view line) {
  try {
    return Json::parse(line);
  } catch (const Json::exception& error) {
    if (line[0] == '[') return Json::array();
    std::string_view why = reason_of(error);
    if (why.find("column") != std::string_view::npos) why.remove_prefix(why.find("column"));
    throw std::invalid_argument(fmt::format("is not JSON ({}); {}", why, kOnePerLine));
  }
}

// Returns nothing if the record's text is null or NaN. The caller adds the line to error messages.
std::optional<std::string> text_of(std::string_view line, const std::string& field,
                                   RecordCounts& counts) {
  Json record = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  const bool is_pythons = record.is_discarded();
  if (is_pythons) record = parse_record(standard_json(line, "\\ufffd"));
  if (!record.is_object()) {
    throw std::invalid_argument(
        fmt::format("has a JSON {}, but a record is an object; {}", record.type_name(),
                    record.is_array() ? "convert the file with `jq -c '.[]'`" : kOnePerLine));
  }
  const auto value = record.find(field);
  if (value != record.end() && value->is_string()) {
    if (is_pythons && parse_record(standard_json(line, "\\u0020"))[field] != *value)
      ++counts.mended;
    ++counts.documents;
    return std::move(value->get_ref<std::string&>());
  }
  if (value != record.end() && value->is_null()) {
    ++counts.skipped;
    return std::nullopt;
  }

  std::string others;
  for (const auto& [key, other] : record.items()) {
    if (other.is_string() && others.size() < 100)
      others += fmt::format("{} '{:.40}'", others.empty() ? " (it has" : ",", key);
  }
  throw std::invalid_argument(fmt::format(
      "has {} '{}', but a record needs its text there; mend the line, or name another field with "
      "--text-field{}{}",
      value == record.end() ? "no field" : fmt::format("a JSON {} in", value->type_name()), field,
      others, others.empty() ? "" : ")"));
}

}  // namespace

bool names_records(const std::string& path) {
  const std::string ending = lower_case(std::filesystem::path(path).extension().string());
  return ending == ".jsonl" || ending == ".ndjson" || ending == ".json";
}

RecordCounts visit_records(std::string_view lines, const std::string& field,
                           const std::string& path, std::int64_t first_line,
                           const std::function<void(std::string_view)>& visit) {
  RecordCounts counts;
  for (std::size_t start = 0, end = 0; start < lines.size(); start = end + 1) {
    end = std::find_if(lines.begin() + start, lines.end(),
                       [](char c) { return c == '\n' || c == '\r'; }) -
          lines.begin();
    const std::string_view line = lines.substr(start, end - start);
    if (line.find_first_not_of(" \t\x1a") == std::string_view::npos) continue;  // DOS's end of file
    std::optional<std::string> text;
    try {
      text = text_of(line, field, counts);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(fmt::format(
          "line {} of '{}' {}", first_line + std::ranges::count(lines.substr(0, start), '\n'), path,
          error.what()));
    }
    if (text) visit(*text);
  }
  return counts;
}

}  // namespace stagecraft
