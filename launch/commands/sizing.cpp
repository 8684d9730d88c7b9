// Prints what it would take to offload all of a run's activations, by a roofline of its hardware.

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "launch/command.h"
#include "launch/flags/memory_flags.h"
#include "launch/flags/model_flags.h"
#include "launch/standard_output.h"
#include "launch/text_table.h"
#include "runtime/measure/sizing.h"
#include "runtime/offload/sizing.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

class SizingCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.section("Run");
    flags.add_count("--ranks", &ranks_, "GPUs in the pipeline");
    flags.add("--schedule", &run_.schedule.name, "a schedule's name, or a CSV table");
    flags.add_count("--microbatches", &run_.batch.microbatches,
                    "microbatches in a step; by default as in `train`");
    memory_.declare_recompute(flags);
    flags.section("Cluster");
    flags.add("--hardware", &hardware_, "a hardware preset or file, as in `compare`");
    flags.add("--host-rate", &host_rate_, "bytes a second that move between a GPU and host memory");
    flags.add("--ssds", &ssds_, "how many SSDs each GPU has").at_least(1e-3);
    flags.add("--ssd-rate", &ssd_rate_, "bytes a second that one SSD sustains");
    flags.add("--ssd-endurance", &endurance_,
              "how many bytes one SSD is rated to write in its life");
    flags.section("Output");
    flags.add("--json", &json_, "print one JSON object");
  }

  void run(ProcessGroup& /*group*/) override {
    const double host_rate = bytes_in("--host-rate", host_rate_);
    const double ssd_rate = ssds_ * bytes_in("--ssd-rate", ssd_rate_);
    const double endurance = ssds_ * bytes_in("--ssd-endurance", endurance_);
    const Hardware hardware = find_hardware(hardware_);
    const ModelChoice& choice = run_.model = model_.resolve();
    run_.memory.recompute = memory_.resolve().recompute;
    const OffloadLoad load = simulate_offload_load(run_, hardware, ranks_);
    const double step = load.step_seconds;
    const double bytes = load.saved_bytes;
    const double formula =
        pipeoffload_ratio(choice.config.hidden, choice.seq,
                          hardware.bf16_flops * hardware.flop_efficiency, host_rate);
    const DriveLife life = drive_life(endurance, bytes, step);
    if (json_) {
      return print_json_line({{"simulated", true},
                              {"step_seconds", step},
                              {"saved_bytes", bytes},
                              {"needed_bytes_per_second", needed_rate(bytes, step)},
                              {"k_host", offload_ratio(bytes, host_rate, step)},
                              {"k_ssd", offload_ratio(bytes, ssd_rate, step)},
                              {"k_by_formula", formula},
                              {"rated_life_seconds", life.rated},
                              {"ssdtrain_life_seconds", life.relaxed}});
    }
    const auto ratio = [&](double rate) {
      const double k = offload_ratio(bytes, rate, step);
      return fmt::format("{:.2f} at {:.3g} GB/s, which can hide {:.0f}%", k, rate / 1e9,
                         100 / std::max(k, 1.0));
    };
    const std::vector<std::vector<std::string>> rows = {
        {"step", fmt::format("{} microbatches x {} samples x {}", load.batch.microbatches,
                             load.batch.microbatch.samples, choice.seq)},
        {"saved", fmt::format("{} in a step of {}", format_bytes(bytes), format_seconds(step))},
        {"bandwidth needed", fmt::format("{:.3g} GB/s", needed_rate(bytes, step) / 1e9)},
        {"k, host memory", ratio(host_rate)},
        {"k, SSDs", ratio(ssd_rate)},
        {"k, PipeOffload's formula",
         fmt::format("{:.2f}, for host memory and selective recomputation", formula)},
        {"SSD life, as rated", format_lifespan(life.rated)},
        {"SSD life, after SSDTrain", format_lifespan(life.relaxed)}};
    print_out(
        "To offload all activations of {} under {} on {} x {}, as simulated, for the busiest "
        "GPU:\n{}",
        choice.name, run_.schedule.name, ranks_, hardware.name, text_table(rows, 2));
  }

 private:
  ModelFlags model_;
  MemoryFlags memory_;
  RunDescription run_{.schedule = {"1f1b"}};
  int ranks_ = 1;
  std::string hardware_ = "h100";
  std::string host_rate_ = "21GB";  // PipeOffload's figure for an H100
  double ssds_ = 4;
  std::string ssd_rate_ = "4GB";  // TERAIO's drives reach 16 GB/s in fours
  std::string endurance_ = kUsualEndurance;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_sizing_command() { return std::make_unique<SizingCommand>(); }

}  // namespace stagecraft
