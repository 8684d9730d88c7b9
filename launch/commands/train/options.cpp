#include "launch/commands/train/options.h"

#include <fmt/ranges.h>

#include <utility>

#include "launch/flags/data_flags.h"
#include "runtime/require.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

void require_below_one(const char* flag, double value) {
  require(value < 1, "{} is '{}', but must be below 1", flag, value);
}

}  // namespace

void TrainOptions::declare(Flags& flags) {
  const auto stored = [&](const char* name, Flags::Target target, std::string help) -> auto& {
    return flags.add(name, target, std::move(help)).stored();
  };
  declared = &flags;
  model.declare(flags);

  flags.section("Data");
  stored("--data", &run.data.paths,
         "text, JSONL or token files, patterns for them, or `synthetic`");
  stored("--text-field", &run.data.text_field, "the field of a JSONL record that has its text");
  declare_token_type(flags, &run.data.token_type).stored();
  stored("--no-shuffle", &no_shuffle, "take the samples in the data's order");
  stored("--val-data", &run.data.validation_paths, "data for the validation loss");
  stored("--val-fraction", &run.data.validation_fraction,
         "the share of --data to hold out for validation")
      .at_least(0);
  stored("--val-every", &run.data.validate_every,
         "steps between validations; the last step has one too")
      .at_least(1);
  stored("--val-batches", &run.data.validation_batches,
         "validate on at most this many steps' worth of samples")
      .at_least(1)
      .at_most(1e6);
  stored("--seed", &run.seed, "seeds the initial weights, the shuffle and synthetic data");

  flags.section("Pipeline");
  stored("--schedule", &run.schedule.name,
         fmt::format("auto, a CSV table, or one of {}; by default the fastest in 1f1b's memory",
                     fmt::join(schedule_names(), ", ")));
  stored("--global-batch", &run.batch.global_batch,
         "samples in a step, over all replicas; sets --microbatches")
      .at_least(1)
      .at_most(1 << 24);
  stored("--microbatches", &run.batch.microbatches,
         "microbatches in a pipeline's step; by default 8 on a CPU, and 8 to 64 on a GPU")
      .at_least(1)
      .at_most(1 << 24);
  stored("--chunks", &run.schedule.chunks, "stages on a rank, where the schedule leaves that open")
      .at_least(1);
  stored("--replicas", &run.mesh.replicas, "data-parallel copies of the pipeline").at_least(1);
  stored("--split", &run.schedule.blocks,
         "blocks on each stage, such as 3,4,3.5,1.5; by default balanced by cost")
      .at_least(0);
  flags
      .add("--balance", &balance,
           "split by costs measured at start-up, or estimated from the shape")
      .one_of({"measured", "estimated"});
  flags.add("--profile", &profile_path, "split by the costs in a file from `stagecraft profile`");
  flags
      .add("--plan-seconds", &run.schedule.plan_seconds,
           "under --schedule auto, how long to plan before the first step")
      .at_least(0);
  flags
      .add("--search-seconds", &run.schedule.search_seconds,
           "under --schedule auto, how long to search for a better table during training")
      .at_least(0);

  memory.declare(flags);

  flags.section("Optimizer");
  stored("--steps", &run.optimizer.steps, "the run's total steps, those before a resume included")
      .at_least(1);
  stored("--lr", &lr, "peak learning rate; by default the preset's").at_least(0);
  stored("--warmup", &run.optimizer.learning_rate.warmup,
         "steps over which the learning rate rises")
      .at_least(0);
  stored("--lr-schedule", &lr_schedule, "the learning rate after the warm-up")
      .one_of({"constant", "cosine"});
  stored("--min-lr", &min_lr,
         "the learning rate at the end of the cosine; by default a tenth of --lr")
      .at_least(0);
  stored("--beta1", &run.optimizer.adamw.beta1, "decay of AdamW's first moment").at_least(0);
  stored("--beta2", &run.optimizer.adamw.beta2, "decay of AdamW's second moment").at_least(0);
  // With an epsilon of 0, a weight that has had no gradient would be divided by zero.
  stored("--eps", &run.optimizer.adamw.epsilon, "AdamW's epsilon").at_least(1e-30);
  stored("--weight-decay", &run.optimizer.adamw.weight_decay,
         "applies to matrices, and not to norms or biases")
      .at_least(0);
  stored("--clip", &run.optimizer.adamw.max_norm, "the largest gradient norm; 0 is off")
      .at_least(0);
  stored("--optimizer-sync", &optimizer_sync,
         "post-validate starts the next step before the gradient norm is known")
      .one_of({"barrier", "post-validate"});

  flags.section("Checkpoints");
  flags
      .add("--out", &out,
           "a folder to save in and resume from; by default a new one in ./stagecraft-runs")
      .writes(FileKind::run);
  flags.add("--no-save", &no_save, "save nothing; the default for synthetic data without --out");
  stored("--save-every", &loop.saving.every_steps,
         "steps between checkpoints; the last step has one too")
      .at_least(1);
  stored("--save-minutes", &loop.saving.every_minutes,
         "also save after this long without a checkpoint; 0 is off")
      .at_least(0);
  stored("--keep", &loop.saving.keep,
         "how many of the newest checkpoints stay, besides the last healthy one")
      .at_least(1);
  flags.add_count("--stop-after", &loop.saving.stop_after,
                  "save after this step, and exit with 75");
  flags.add("--time-limit", &loop.saving.time_limit, "seconds after which to save and exit with 75")
      .at_least(0);

  device.declare(flags);
  flags.add("--timeout", &timeout, "seconds for which a rank may make no progress").at_least(1);

  flags.section("Output");
  stored("--metrics", &loop.metrics_path, "a file that gets a JSON line for each step")
      .writes(FileKind::metrics);
  flags
      .add("--trace", &trace_path,
           "a Perfetto trace of the last steps, or a picture of the last if it ends in .svg")
      .writes({{FileKind::picture, ".svg"}, {FileKind::trace, ""}});
  flags
      .add_count("--trace-steps", &loop.traced_steps,
                 "how many steps the trace and the closing report cover")
      .at_most(1000);
  flags.add_count("--log-every", &log_every, "steps between printed lines");
  flags.add("--json", &json,
            "print one JSON object at the end, and the progress to standard error");
  flags.add("--dry-run", &dry_run, "print the layout and memory, and stop");
}

RunDescription TrainOptions::description_for(const ModelChoice& choice) const {
  const DataDescription& data = run.data;
  require(!data.paths.empty() || out.empty(),
          "--data is missing, and '{}' has no checkpoint that names it; check --out, or give a "
          "text or token file",
          out);
  require(!data.paths.empty(),
          "--data is missing, and training needs it; give a text or token file, or `--data "
          "synthetic`");
  require_below_one("--val-fraction", data.validation_fraction);
  require(data.validation_fraction == 0 || data.validation_paths.empty(),
          "--val-fraction is {} and --val-data is given too, but validation has one "
          "source; leave one out",
          data.validation_fraction);
  RunDescription result = run;
  result.model = choice;
  result.data.bytes_are_tokens = model.chooses_bytes();
  result.data.shuffle = !no_shuffle;
  result.memory = memory.resolve();
  result.optimizer = optimizer_for(choice);
  return result;
}

OptimizerDescription TrainOptions::optimizer_for(const ModelChoice& choice) const {
  require_below_one("--beta1", run.optimizer.adamw.beta1);
  require_below_one("--beta2", run.optimizer.adamw.beta2);
  OptimizerDescription result = run.optimizer;
  if (optimizer_sync == "post-validate") result.sync = OptimizerSync::post_validate;
  LearningRate& rate = result.learning_rate;
  rate.peak = lr.value_or(choice.lr);
  rate.floor = lr_schedule == "constant" ? rate.peak : min_lr.value_or(rate.peak / 10);
  require(rate.floor <= rate.peak,
          "--min-lr is {}, but the cosine must fall from --lr, which is {}; lower the "
          "one or raise the other",
          rate.floor, rate.peak);
  return result;
}

void TrainOptions::complete_loop() {
  const SavePolicy& saving = loop.saving;
  require(!no_save || out.empty(),
          "--out is '{}' and --no-save is given too, but they contradict each other; leave one out",
          out);
  if (!no_save && run.data.paths != std::vector<std::string>{"synthetic"})
    loop.runs_folder = "stagecraft-runs";
  const bool saves = !out.empty() || !loop.runs_folder.empty();
  require(saves || !(saving.stop_after || saving.time_limit),
          "{} stops the run early, and without --out its work would be lost; name a folder to save "
          "in{}",
          saving.stop_after ? "--stop-after" : "--time-limit",
          no_save ? ", in place of --no-save" : "");
  loop.timed = trace_path.empty() ? Timed::compute_stream : Timed::all_streams;
}

}  // namespace stagecraft
