#include "launch/command.h"

#include <cstdlib>
#include <utility>

#include "launch/commands/train/options.h"
#include "launch/commands/train/printer.h"
#include "launch/commands/train/resume.h"
#include "launch/flags/output_flags.h"
#include "launch/standard_output.h"
#include "runtime/checkpoint/stored_flags.h"
#include "runtime/placement/cores.h"

namespace stagecraft {
namespace {

class TrainCommand final : public Command {
 public:
  void declare(Flags& flags) override { options_.declare(flags); }
  bool collective() const override { return true; }
  bool stopped_early() const override { return summary_.stop.has_value(); }

  void run(ProcessGroup& group) override {
    const bool speaks = group.rank() == 0;
    LoopOptions& loop = options_.loop;
    loop.watchdog = std::make_unique<Watchdog>(group, options_.timeout);
    std::string& out = options_.out;
    const char* offered = std::getenv("STAGECRAFT_DEFAULT_OUT");  // by a launcher
    if (offered != nullptr && out.empty() && !options_.no_save) out = offered;
    // mpirun does not pass the environment on to other hosts, so rank 0's folder counts.
    out = group.broadcast(out, 0);
    const std::optional<SavedRun> saved = out.empty() ? std::nullopt : find_saved_run(group, out);
    RunDescription description;
    CostSource costs = options_.balance == "measured" ? Measure::yes : Measure::no;
    double endurance = 0;
    group.agree([&] {
      description = saved ? inherit(options_, *saved, group.size())
                          : options_.description_for(options_.model.resolve());
      endurance = options_.memory.ssd_endurance();
      if (!options_.profile_path.empty()) costs = ProfileFile(options_.profile_path);
      options_.complete_loop();
    });
    if (!out.empty() && !options_.dry_run) loop.folder = std::make_unique<RunFolder>(group, out);
    group.agree([&] {
      // Since `main` checked the flags, a launcher may have added --out, and a resume may have
      // added inputs and --metrics.
      if (speaks) check_outputs(*options_.declared);
    });

    loop.watchdog->enter("setting up");
    const Compute compute = open_compute(group, options_.device.resolve());
    PreparedRun run(group, compute, std::move(description), std::move(costs));
    TrainingPrinter printer(options_, run, group.all_gather(host_name()));
    if (speaks) printer.print_heading(endurance);
    if (speaks && saved) printer.say(describe_changes(options_, run, *saved));
    loop.stored_flags = [&](const std::string& folder) {
      return flags_to_store(stored_words(*options_.declared), run, folder, saved);
    };
    if (!options_.dry_run) summary_ = run_training(group, run, loop, printer);
    if (speaks && options_.json) write_standard_output(summary_line(run, summary_));
  }

 private:
  TrainOptions options_;
  RunSummary summary_;
};

}  // namespace

std::unique_ptr<Command> make_train_command() { return std::make_unique<TrainCommand>(); }

}  // namespace stagecraft
