#include "launch/commands/train/stored_flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>

#include "launch/flags/flag_values.h"
#include "launch/text_table.h"
#include "runtime/checkpoint/saved_model.h"
#include "runtime/data/paths.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

using Words = std::vector<std::string>;

constexpr std::array kDataFlags = {"--data", "--val-data"};

Words words_of(const Flags::Flag& flag) {
  if (const auto* list = std::get_if<Words*>(&flag.target)) return **list;
  const std::string value = current_value(flag);
  return value.empty() ? Words{} : Words{value};
}

void set_flags(const TrainOptions& options, const FlagWords& values, const SavedRun& saved) {
  for (const auto& [name, words] : values) {
    if (words.empty()) continue;
    const std::string where = fmt::format("the {} stored in '{}'", name, saved.checkpoint.string());
    const auto flag = std::ranges::find(options.declared->all(), name, &Flags::Flag::name);
    if (flag == options.declared->all().end() || !flag->is_stored)
      throw std::invalid_argument(where + " is unknown here; use a newer stagecraft");
    assign(*flag, words, where);
  }
}

void require_files(const FlagWords& inherited, const SavedRun& saved) {
  for (const std::string name : {"--data", "--val-data", "--schedule"}) {
    if (!inherited.contains(name)) continue;
    for (const std::string& word : inherited.at(name)) {
      std::error_code ignored;
      if (!word.starts_with('/') || std::filesystem::exists(word, ignored)) continue;
      throw std::invalid_argument(
          fmt::format("the run in '{}' has '{}' as its {}, but that file is gone; give {} again{}",
                      saved.folder.string(), word, name, name,
                      name == "--val-data" ? ", or --val-data '' for none" : ""));
    }
  }
}

bool is_preset(const std::string& model) {
  return std::ranges::count(presets(), model, &Preset::name) > 0;
}

// The path from the run's folder, or nothing for a file elsewhere. A resume must not write outside
// its folder unless it is told to.
Words path_within(const std::string& folder, const std::string& file) {
  if (folder.empty() || file.empty()) return {};
  const std::filesystem::path path =
      std::filesystem::path(absolute_path(file)).lexically_relative(absolute_path(folder));
  return path.empty() || *path.begin() == ".." ? Words{} : Words{path};
}

StoredFlags describe_flags(const TrainOptions& options, const ModelChoice& choice,
                           const PreparedRun& job, const std::string& folder,
                           const SavedRun* saved) {
  StoredFlags run{.ranks = static_cast<int>(job.device_bytes().size())};
  FlagWords& flags = run.flags;
  for (const Flags::Flag& flag : options.declared->all()) {
    if (flag.is_stored) flags[flag.name] = words_of(flag);
  }
  const auto set = [&](const char* name, const auto& value) {
    flags.at(name) = {fmt::format("{}", value)};
  };
  const BatchShape& batch = job.batch_shape();
  const Compute& compute = job.kernels().compute();
  set("--seq", choice.seq);
  set("--lr", options.lr.value_or(choice.lr));
  set("--microbatch-size", batch.microbatch.samples);
  set("--microbatches", batch.microbatches);
  set("--global-batch", batch.samples());
  set("--device", compute.on_gpu() ? "cuda" : "cpu");
  set("--dtype", name_of(compute.dtype));
  if (saved != nullptr && !saved->word("--model").empty()) set("--model", saved->word("--model"));
  if (saved == nullptr && flags["--model"].empty()) set("--model", presets().front().name);

  const auto store_paths = [&](const char* name, const auto& is_keyword) {
    for (std::string& word : flags[name]) {
      if (!is_keyword(word)) word = store_path(word, folder, run);
    }
  };
  for (const char* name : kDataFlags) {
    flags[name] = data_files(flags[name]);  // a pattern may match more files later
    store_paths(name, [](const std::string& word) { return word == "synthetic"; });
  }
  store_paths("--model", is_preset);
  store_paths("--tokenizer", [](const std::string& word) { return word == "bytes"; });
  store_paths("--schedule", [](const std::string& word) { return !names_table_file(word); });
  flags["--metrics"] = path_within(folder, options.metrics_path);
  return run;
}

std::string brief(const Words& words) {
  if (words.empty()) return "not given";
  if (words.size() <= 2) return fmt::format("{}", fmt::join(words, " "));
  return fmt::format("{} and {} more", words[0], words.size() - 1);
}

OptimizerDescription saved_recipe(const SavedRun& saved, const ModelChoice& choice) {
  TrainOptions options;
  Flags flags("train", "");
  options.declare(flags);
  flags.parse({});
  set_flags(options, saved.manifest.run.flags, saved);
  return options.optimizer_for(choice);
}

}  // namespace

ModelChoice inherit(TrainOptions& options, const SavedRun& saved, int ranks) {
  FlagWords given;
  for (const Flags::Flag& flag : options.declared->all()) {
    if (!flag.is_given || !flag.is_stored) continue;
    // An empty word takes back a list that the run has.
    if (const auto* list = std::get_if<Words*>(&flag.target)) std::erase(**list, "");
    given[flag.name] = words_of(flag);
  }
  const FlagWords inherited = inherited_flags(saved, given, ranks);
  require_files(inherited, saved);
  set_flags(options, inherited, saved);
  if (!given.contains("--metrics") && !options.metrics_path.empty())
    options.metrics_path = saved.folder / options.metrics_path;
  return options.model.resolve(saved, given.contains("--model"));
}

StoredFlags describe_run(const TrainOptions& options, const ModelChoice& choice,
                         const PreparedRun& job, const std::string& folder,
                         const std::optional<SavedRun>& saved) {
  StoredFlags run = describe_flags(options, choice, job, folder, saved ? &*saved : nullptr);
  if (saved) {
    run.first_weights = saved->manifest.run.first_weights;
  } else {
    run.first_weights = choice.folder.empty() ? "random" : weights_fingerprint(choice.folder);
  }
  return run;
}

std::string describe_changes(const TrainOptions& options, const ModelChoice& choice,
                             const PreparedRun& job, const SavedRun& saved) {
  const std::int64_t next = saved.manifest.progress.step + 1;
  const auto rate_of = [&](const OptimizerDescription& recipe) {
    return recipe.learning_rate.at(std::min(next, recipe.steps), recipe.steps);
  };
  const OptimizerDescription recipe = options.optimizer_for(choice);
  if (!saved.has_all_flags()) {
    return fmt::format(
        "'{}' does not store the optimizer's flags, so those that are left out have their "
        "defaults; the rate at step {} is {:.3g}\n",
        saved.checkpoint.string(), next, rate_of(recipe));
  }
  const FlagWords& before = saved.manifest.run.flags;
  std::vector<Words> rows = {{"changed", "was", "is now"}};
  for (const auto& [name, words] :
       describe_flags(options, choice, job, saved.folder, &saved).flags) {
    const auto old = before.find(name);
    if (name != "--metrics" && old != before.end() && old->second != words)
      rows.push_back({name, brief(old->second), brief(words)});
  }
  const OptimizerDescription old = saved_recipe(saved, choice);
  if (rate_of(old) != rate_of(recipe)) {
    rows.push_back({fmt::format("the rate at step {}", next), fmt::format("{:.3g}", rate_of(old)),
                    fmt::format("{:.3g}", rate_of(recipe))});
  }
  return rows.size() > 1 ? text_table(rows, 3) + '\n' : "";
}

}  // namespace stagecraft
