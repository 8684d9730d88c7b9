#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/execution/kernel_context.h"

namespace stagecraft {

// The software and the machine that a measurement was taken on.
struct Environment {
  std::string version;
  std::string date;
  std::string command;
  std::string device;  // "cpu" or "cuda"
  std::string device_name;
  std::int64_t device_bytes = 0;
  bool emulated = false;
  std::string dtype;
  std::optional<double> peak_flops;  // the dense peak of one card, if the card is known
  int ranks = 1;
  std::vector<std::string> hosts;
  int cores = 1;    // of rank 0's host
  int threads = 1;  // of a CPU rank
  std::vector<std::string> libraries;
  std::vector<std::string> fast_paths;  // those that rank 0 has used
  bool nondeterministic = false;
  std::vector<std::string> notices;

  // Adds the fast paths that the kernels have used, and their warnings about any that failed.
  void note_fast_paths(const KernelContext& kernels);
};

// Fills in everything but the command and the fast paths. All ranks call this together.
Environment survey_environment(ProcessGroup& group, const Compute& compute);

}  // namespace stagecraft
