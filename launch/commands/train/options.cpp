#include "launch/commands/train/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>

#include "launch/flags/data_flags.h"
#include "scheduler/schedules.h"

namespace stagecraft {
namespace {

void require_below_one(const char* flag, double value) {
  if (value < 1) return;
  throw std::invalid_argument(fmt::format("{} is '{}', but must be below 1", flag, value));
}

}  // namespace

void TrainOptions::declare(Flags& flags) {
  declared = &flags;
  model.declare(flags);

  flags.section("Data");
  flags
      .add("--data", &run.data.paths,
           "text, JSONL or token files, patterns for them, or `synthetic`")
      .stored();
  flags.add("--text-field", &run.data.text_field, "the field of a JSONL record that has its text")
      .stored();
  declare_token_type(flags, &run.data.token_type).stored();
  flags.add("--no-shuffle", &no_shuffle, "take the samples in the data's order").stored();
  flags.add("--val-data", &run.data.validation_paths, "data for the validation loss").stored();
  flags
      .add("--val-fraction", &run.data.validation_fraction,
           "or hold out this share of --data's end")
      .at_least(0)
      .stored();
  flags
      .add("--val-every", &run.data.validate_every,
           "steps between validations; the last step has one too")
      .at_least(1)
      .stored();
  flags
      .add("--val-batches", &run.data.validation_batches,
           "validate on at most this many steps' worth of samples")
      .at_least(1)
      .at_most(1e6)
      .stored();
  flags.add("--seed", &run.seed, "for the first weights, the shuffle and synthetic data").stored();

  flags.section("Pipeline");
  flags
      .add("--schedule", &run.schedule.name,
           fmt::format("auto, a CSV table, or one of {}; by default the fastest in 1f1b's memory",
                       fmt::join(schedule_names(), ", ")))
      .stored();
  flags
      .add("--global-batch", &run.batch.global_batch,
           "samples in a step, over all replicas; sets --microbatches")
      .at_least(1)
      .at_most(1 << 24)
      .stored();
  flags
      .add("--microbatches", &run.batch.microbatches,
           "in a pipeline's step; by default 8 on a CPU, and 8 to 64 on a GPU")
      .at_least(1)
      .at_most(1 << 24)
      .stored();
  flags
      .add("--chunks", &run.schedule.chunks,
           "stages on a rank, where the schedule leaves that open")
      .at_least(1)
      .stored();
  flags
      .add("--replicas", &run.mesh.replicas,
           "pipelines that share the ranks, each with its own samples")
      .at_least(1)
      .stored();
  flags
      .add("--split", &run.schedule.blocks,
           "layers on each stage, such as 3,4,3.5,1.5; by default, by cost")
      .at_least(0)
      .stored();
  flags
      .add("--balance", &balance,
           "split by costs measured at start-up, or estimated from the shape")
      .one_of({"measured", "estimated"});
  flags.add("--profile", &profile_path, "or by those in a file from `stagecraft profile`");
  flags
      .add("--plan-seconds", &run.schedule.plan_seconds,
           "under auto: the planner's time before the first step")
      .at_least(0);
  flags
      .add("--search-seconds", &run.schedule.search_seconds,
           "and for how long it then goes on beside training")
      .at_least(0);

  memory.declare(flags);

  flags.section("Optimizer");
  flags.add("--steps", &run.optimizer.steps, "the run's total").at_least(1).stored();
  flags.add("--lr", &lr, "peak learning rate; by default the preset's").at_least(0).stored();
  flags.add("--warmup", &run.optimizer.learning_rate.warmup, "steps over which the rate rises")
      .at_least(0)
      .stored();
  flags.add("--lr-schedule", &lr_schedule, "after the warm-up")
      .one_of({"constant", "cosine"})
      .stored();
  flags.add("--min-lr", &min_lr, "where the cosine ends; by default a tenth of --lr")
      .at_least(0)
      .stored();
  flags.add("--beta1", &run.optimizer.adamw.beta1, "AdamW's first moment").at_least(0).stored();
  flags.add("--beta2", &run.optimizer.adamw.beta2, "AdamW's second moment").at_least(0).stored();
  // With none, a weight that has had no gradient would be divided by zero.
  flags.add("--eps", &run.optimizer.adamw.epsilon, "AdamW's epsilon").at_least(1e-30).stored();
  flags
      .add("--weight-decay", &run.optimizer.adamw.weight_decay,
           "on matrices, not on norms and biases")
      .at_least(0)
      .stored();
  flags.add("--clip", &run.optimizer.adamw.max_norm, "the largest gradient norm; 0 is off")
      .at_least(0)
      .stored();
  flags
      .add("--optimizer-sync", &optimizer_sync,
           "post-validate starts the next step before the gradient norm is known")
      .one_of({"barrier", "post-validate"})
      .stored();

  persistence.declare(flags);
  device.declare(flags);
  flags.add("--timeout", &timeout, "seconds for which a rank may make no progress").at_least(1);

  flags.section("Output");
  flags.add("--metrics", &metrics_path, "a file that gets a JSON line for each step")
      .writes(FileKind::metrics)
      .stored();
  flags
      .add("--trace", &trace_path,
           "a Perfetto trace of the last steps; or, named .svg, a picture of the last")
      .writes({{FileKind::picture, ".svg"}, {FileKind::trace, ""}});
  flags.add("--trace-steps", &trace_steps, "how many steps the trace and the closing report cover")
      .at_least(1)
      .at_most(1000);
  flags.add("--log-every", &log_every, "steps between printed lines").at_least(1);
  flags.add("--json", &json,
            "print one JSON object at the end, and the progress to standard error");
  flags.add("--dry-run", &dry_run, "print the layout and memory, and stop");
}

RunDescription TrainOptions::description_for(const ModelChoice& choice) const {
  const DataDescription& data = run.data;
  if (data.paths.empty() && !persistence.folder.empty()) {
    throw std::invalid_argument(fmt::format(
        "--data is missing, and '{}' has no checkpoint that names it; check --out, or give a text "
        "or token file",
        persistence.folder));
  }
  if (data.paths.empty()) {
    throw std::invalid_argument(
        "--data is missing, and training needs it; give a text or token file, or `--data "
        "synthetic`");
  }
  require_below_one("--val-fraction", data.validation_fraction);
  if (data.validation_fraction > 0 && !data.validation_paths.empty()) {
    throw std::invalid_argument(
        fmt::format("--val-fraction is {} and --val-data is given too, but validation has one "
                    "source; leave one out",
                    data.validation_fraction));
  }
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
  if (rate.floor > rate.peak) {
    throw std::invalid_argument(
        fmt::format("--min-lr is {}, but the cosine must fall from --lr, which is {}; lower the "
                    "one or raise the other",
                    rate.floor, rate.peak));
  }
  return result;
}

}  // namespace stagecraft
