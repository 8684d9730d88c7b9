#include "model/files/json_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>

#include "model/files/text_file.h"

namespace stagecraft {
namespace {

using Json = nlohmann::json;

const Json kMissing;  // a null that is told from a file's nulls by its address

}  // namespace

// The depth is found apart from parsing, since a callback makes the parser quadratic in the number
// of objects.
bool nests_deeper(std::string_view json, int deepest) {
  int depth = 0;
  bool in_string = false;
  for (std::size_t place = 0; place < json.size() && depth <= deepest; ++place) {
    const char c = json[place];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++place;
    if (!in_string && (c == '[' || c == '{')) ++depth;
    if (!in_string && (c == ']' || c == '}')) --depth;
  }
  return depth > deepest;
}

std::string_view reason_of(const Json::exception& error) {
  std::string_view why = error.what();
  why.remove_prefix(why.find(']') + 2);
  return why.substr(0, std::min<std::size_t>(why.find("; last read"), 200));
}

Json parse_json_object(std::string_view text, const std::string& path) {
  constexpr int kDeepest = 32;  // printing a value recurses, so depth must be bounded
  const auto refuse = [&](std::string_view why) {
    return std::invalid_argument(fmt::format(
        "'{}' does not hold a JSON object ({}); mend it, or fetch it again", path, why));
  };
  if (nests_deeper(text, kDeepest)) throw refuse(fmt::format("it nests deeper than {}", kDeepest));
  try {
    Json parsed = Json::parse(text);
    if (!parsed.is_object()) throw refuse(fmt::format("it holds a JSON {}", parsed.type_name()));
    return parsed;
  } catch (const Json::exception& error) {
    throw refuse(reason_of(error));
  }
}

Json read_json_object(const std::string& path) {
  return parse_json_object(read_text_file(path), path);
}

struct JsonField::File {
  Json root;
  std::string path;
  std::string remedy;
  std::set<const Json*> asked_for;
};

JsonField::JsonField(Json root, std::string path, std::string remedy)
    : file_(std::make_shared<File>(File{std::move(root), std::move(path), std::move(remedy), {}})),
      value_(&file_->root) {}

JsonField JsonField::member(std::string_view key, const Json& value) const {
  return {file_, value, name_.empty() ? std::string(key) : fmt::format("{}.{}", name_, key)};
}

JsonField JsonField::operator[](std::string_view key) const {
  if (given() && !value_->is_object()) refuse("an object");
  const auto found = value_->find(key);
  if (found == value_->end()) return member(key, kMissing);
  file_->asked_for.insert(&*found);
  return member(key, *found);
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  if (given() && !value_->is_object()) refuse("an object");
  std::vector<std::pair<std::string, JsonField>> fields;
  fields.reserve(value_->size());
  for (const auto& [key, value] : value_->items()) fields.emplace_back(key, member(key, value));
  return fields;
}

std::vector<JsonField> JsonField::elements() const {
  if (given() && !value_->is_array()) refuse("a list");
  std::vector<JsonField> fields;
  fields.reserve(value_->size());
  for (const Json& element : *value_)
    fields.push_back(JsonField(file_, element, fmt::format("{}[{}]", name_, fields.size())));
  return fields;
}

std::string JsonField::text() const {
  if (!value_->is_string()) refuse("a string");
  return value_->get<std::string>();
}

bool JsonField::flag() const {
  if (!value_->is_boolean()) refuse("true or false");
  return value_->get<bool>();
}

std::int64_t JsonField::whole(std::int64_t least, std::int64_t most) const {
  const double real = value_->is_number() ? value_->get<double>() : NAN;
  if (real == std::floor(real) && std::abs(real) < 0x1p63) {
    const auto value = value_->get<std::int64_t>();
    if (value >= least && value <= most) return value;
  }
  refuse(fmt::format("a whole number from {} to {}", least, most));
}

double JsonField::number(double least, double most) const {
  const double value = value_->is_number() ? value_->get<double>() : NAN;
  if (value >= least && value <= most) return value;
  constexpr double kLargest = std::numeric_limits<double>::max();
  if (most < kLargest) refuse(fmt::format("a number from {} to {}", least, most));
  refuse(least > -kLargest ? fmt::format("a number of {} or more", least) : "a number");
}

const Json& JsonField::one_of(const std::vector<Json>& choices) const {
  if (std::ranges::count(choices, *value_) > 0) return *value_;
  std::vector<std::string> spelt(choices.size());
  std::ranges::transform(choices, spelt.begin(), [](const Json& choice) { return choice.dump(); });
  refuse(fmt::format("{}", fmt::join(spelt, " or ")));
}

void JsonField::require_unset_or(const Json& harmless) const {
  if (given() && *value_ != harmless) refuse(harmless.dump());
}

void JsonField::refuse_unknown_members() const {
  if (!value_->is_object()) return;
  for (const auto& [key, field] : members()) {
    if (!file_->asked_for.contains(field.value_)) {
      throw std::invalid_argument(fmt::format("in '{}', {} is no field of this format; {}",
                                              file_->path, field.name_, file_->remedy));
    }
    field.refuse_unknown_members();
  }
}

void JsonField::refuse(std::string_view rule, std::string_view remedy) const {
  const std::string value = value_ == &kMissing ? "missing"
                                                : value_->dump(-1, ' ', /*ensure_ascii=*/true,
                                                               Json::error_handler_t::replace);
  if (remedy.empty()) remedy = file_->remedy;
  throw std::invalid_argument(fmt::format("in '{}', {} is {:.80}, but must be {}{}{}", file_->path,
                                          name_, value, rule, remedy.empty() ? "" : "; ", remedy));
}

}  // namespace stagecraft
