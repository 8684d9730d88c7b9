#include "launch/commands/bench/json.h"

#include <fmt/core.h>

#include <cmath>
#include <limits>
#include <stdexcept>

#include "launch/commands/bench/json_fields.h"
#include "model/files/json_file.h"
#include "model/files/model_fields.h"

namespace stagecraft::throughput {
namespace {

using Json = nlohmann::json;

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_same_v<T, std::string>;
template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;
template <typename T>
concept List = std::is_same_v<T, std::vector<typename T::value_type>>;

template <typename T>
Json written(const T& value) {
  if constexpr (Scalar<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, ModelConfig>) {
    return model_json(value, ModelFormat::bench);
  } else if constexpr (Optional<T>) {
    return value ? written(*value) : Json();
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& element : value) list.push_back(written(element));
    return list;
  } else {
    Json object;
    auto field = [&](const char* name, const auto& member, Rule /*rule*/ = Rule::any) {
      object[name] = written(member);
    };
    T fields = value;  // each_field serves reading too, and so takes no constant
    each_field(field, fields);
    return object;
  }
}

// A value in a file, which knows its place there.
class Source {
 public:
  Source(const Json& json, const std::string& path, std::string place = "")
      : json_(json), path_(path), place_(std::move(place)) {}

  template <typename T>
  void operator()(const char* name, T& member, Rule rule = Rule::any) const {
    static const Json kAbsent;
    const auto found = json_.find(name);
    Source(found == json_.end() ? kAbsent : *found, path_,
           place_.empty() ? name : place_ + '.' + name)
        .read(member, rule);
  }

 private:
  template <typename T>
  void read(T& target, Rule rule) const {
    if constexpr (std::is_same_v<T, std::string>) {
      require(json_.is_string(), "text");
      json_.get_to(target);
    } else if constexpr (std::is_same_v<T, bool>) {
      require(json_.is_boolean(), "true or false");
      json_.get_to(target);
    } else if constexpr (std::is_same_v<T, ModelConfig>) {
      target = read_model(JsonField(json_, path_, ""), ModelFormat::bench);
    } else if constexpr (Scalar<T>) {
      const auto limit = static_cast<double>(std::numeric_limits<T>::max());
      target = static_cast<T>(number(rule, std::is_integral_v<T>, limit));
    } else if constexpr (Optional<T>) {
      if (!json_.is_null()) read(target.emplace(), rule);
    } else if constexpr (List<T>) {
      require(json_.is_array(), "a list");
      require(rule == Rule::any || !json_.empty(), "a list of one number or more");
      for (const Json& element : json_) {
        const Source source(element, path_, fmt::format("{}[{}]", place_, target.size()));
        source.read(target.emplace_back(), rule);
      }
    } else {
      require(json_.is_object(), "an object");
      each_field(*this, target);
    }
  }

  double number(Rule rule, bool whole, double limit) const {
    require(json_.is_number(), "a number");
    const auto value = json_.get<double>();
    require(!whole || value == std::floor(value), "a whole number");
    require(rule == Rule::any || value > 0, "above 0");
    require(std::abs(value) < limit, "smaller");
    return value;
  }

  void require(bool holds, const char* rule) const {
    if (holds) return;
    throw std::invalid_argument(fmt::format(
        "in '{}', {} is {:.40}, but must be {}; give the file as `stagecraft bench` wrote it",
        path_, place_,
        json_.is_null() ? "missing or null" : json_.dump(-1, ' ', /*ensure_ascii=*/true), rule));
  }

  const Json& json_;
  const std::string& path_;
  std::string place_;
};

std::string text_of(Json json, const char* format, bool emulated) {
  json["format"] = format;
  json["format_version"] = kFormatVersion;
  if (emulated) json["warning"] = kEmulatedWarning;
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace

std::string json_of(const Results& results) {
  Json json = written(results);
  for (std::size_t index = 0; index < results.rows.size(); ++index) {
    json["cases"][index]["figures"] = written(figures_of(results, results.rows[index]));
  }
  return text_of(json, kFormatName, results.environment.emulated);
}

std::string json_of(const Comparison& comparison) {
  Json json = {
      {"matches", Json::array()}, {"unmatched", Json::array()}, {"differences", Json::object()}};
  for (const Comparison::Match& match : comparison.matches) {
    Json& entry = json["matches"].emplace_back(written(match.what));
    entry["before"] = written(match.before);
    entry["after"] = written(match.after);
    entry["ratio"] = match.ratio;
    entry["verdict"] = name_of(match.verdict);
  }
  for (const Comparison::Unmatched& each : comparison.unmatched) {
    json["unmatched"].emplace_back(written(each.what))["why"] = each.why;
  }
  for (const Comparison::Difference& each : comparison.differences) {
    json["differences"][each.label] = {{"before", each.before}, {"after", each.after}};
  }
  return text_of(json, "stagecraft-bench-comparison", comparison.emulated);
}

Results parse_results(std::string_view text, const std::string& path) {
  const Json json = parse_json_object(text, path);
  if (json.value("format", Json()) != kFormatName) {
    throw std::invalid_argument(fmt::format(
        "'{}' is not a result file, whose \"format\" is \"{}\"; make one with `stagecraft bench "
        "--out FILE.json`",
        path, kFormatName));
  }
  const Source source(json, path);
  int version = 0;
  source("format_version", version);
  if (version != kFormatVersion) {
    throw std::invalid_argument(
        fmt::format("'{}' is in format {}, but this program reads format {}; compare it with the "
                    "stagecraft that wrote it, or run the benchmark again",
                    path, version, kFormatVersion));
  }
  Results results;
  each_field(source, results);
  return results;
}

}  // namespace stagecraft::throughput
