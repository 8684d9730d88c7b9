#pragma once

#include <string>
#include <vector>

#include "comm/process_group.h"

namespace stagecraft {

// The cores that one rank has, and those that it could have.
struct CoreView {
  std::string host;
  std::vector<int> cores;      // the launcher bound the rank to these
  std::vector<int> available;  // the rank may move to these; empty if the user chose the binding
  std::vector<int> near_gpu;   // empty without a GPU, or where no cores are known to be nearer
};

struct CoreClaim {
  std::vector<int> cores;
  int threads = 1;  // this rank's fair share of the cores
};

// Chooses the cores of `rank`. It takes the allowed cores near its GPU, unless too few of them
// would be left for each rank. Otherwise it keeps its binding, with one exception: by default Open
// MPI binds each of up to two ranks to a single core, and if that leaves cores unused, the host's
// cores are divided evenly.
CoreClaim share_cores(const std::vector<CoreView>& ranks, int rank);

// Moves this rank to the cores that share_cores gives it, and returns the number of compute threads
// that every rank has cores for. All ranks call this together.
int claim_cores(ProcessGroup& group, const std::vector<int>& near_gpu);

std::string host_name();
std::vector<int> own_cores();
// The number of cores that the parent process, such as mpirun, may use.
int launcher_core_count();
// Formats ascending numbers as ranges, such as "0-3,8".
std::string ranges_of(const std::vector<int>& numbers);

}  // namespace stagecraft
