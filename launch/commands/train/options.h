#pragma once

#include <optional>
#include <string>

#include "launch/flags/device_flags.h"
#include "launch/flags/memory_flags.h"
#include "launch/flags/model_flags.h"
#include "runtime/training/training_loop.h"

namespace stagecraft {

// The flags of `stagecraft train`. Most are bound straight to `run` and `loop`. The rest are words
// from which the functions below derive the remaining parts of those two.
struct TrainOptions {
  RunDescription run{.data = {.paths = {}}};
  LoopOptions loop;
  ModelFlags model;
  DeviceFlags device;
  MemoryFlags memory;
  std::string balance = "measured";
  std::string profile_path;
  bool no_shuffle = false;
  std::optional<double> lr;
  std::optional<double> min_lr;
  std::string lr_schedule = "cosine";
  std::string optimizer_sync = "barrier";

  std::string out;
  bool no_save = false;
  double timeout = 600;
  std::string trace_path;
  std::int64_t log_every = 1;
  bool json = false;
  bool dry_run = false;

  const Flags* declared = nullptr;  // the flags that `declare` bound to these members

  void declare(Flags& flags);

  // These throw std::invalid_argument for flags that do not go together.
  RunDescription description_for(const ModelChoice& choice) const;
  OptimizerDescription optimizer_for(const ModelChoice& choice) const;
  void complete_loop();
};

}  // namespace stagecraft
