#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/commands/compare/entry.h"
#include "launch/flags/device_flags.h"
#include "launch/flags/model_flags.h"

namespace stagecraft::compare {

// The flags of `stagecraft compare`.
struct Options {
  std::vector<std::string> schedules;
  std::vector<int> chunks;
  ModelFlags model;

  std::vector<int> ranks;
  std::vector<int> microbatches;
  int replicas = 1;
  std::optional<std::int64_t> global_batch;
  std::vector<double> compute_speeds;
  std::vector<double> network_speeds;
  bool grid = false;

  std::string hardware;
  std::string profile_path;
  bool measure = false;
  int steps = 9;
  DeviceFlags device;

  std::vector<std::string> out_paths;
  std::string metric = "throughput";
  std::string timeline_path;
  bool per_rank = false;
  bool json = false;

  void declare(Flags& flags);

  // These throw std::invalid_argument.
  void check() const;
  std::vector<Candidate> candidates() const;
  // `started` is the number of ranks in the job; `profiled` that in the profile, if there is one.
  std::vector<Setting> settings(const std::vector<Candidate>& candidates, const ModelChoice& choice,
                                DeviceKind kind, int started, std::optional<int> profiled) const;
};

}  // namespace stagecraft::compare
