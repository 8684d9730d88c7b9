#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/commands/train/persistence.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/memory_flags.h"
#include "launch/flags/model_flags.h"
#include "runtime/training/trainer.h"

namespace stagecraft {

// The flags of `stagecraft train`.
struct TrainOptions {
  ModelFlags model;
  DeviceFlags device;
  RunDescription run{.data = {.paths = {}}};  // the parts that flags are bound to
  std::string balance = "measured";
  std::string profile_path;
  MemoryFlags memory;

  bool no_shuffle = false;

  std::optional<double> lr;
  std::optional<double> min_lr;
  std::string lr_schedule = "cosine";
  std::string optimizer_sync = "barrier";

  PersistenceOptions persistence;
  double timeout = 600;

  std::string metrics_path;
  std::string trace_path;
  int trace_steps = 5;
  std::int64_t log_every = 1;
  bool json = false;
  bool dry_run = false;

  const Flags* declared = nullptr;  // the flags that `declare` bound to these members

  void declare(Flags& flags);

  // These throw std::invalid_argument for flags that do not go together.
  RunDescription description_for(const ModelChoice& choice) const;
  OptimizerDescription optimizer_for(const ModelChoice& choice) const;
};

}  // namespace stagecraft
