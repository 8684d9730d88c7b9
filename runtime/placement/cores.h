#pragma once

#include <string>
#include <vector>

#include "comm/process_group.h"

namespace stagecraft {

struct CoreView {
  std::string host;
  std::vector<int> cores;      // that the rank may run on
  std::vector<int> available;  // that it may move to; empty where its binding was asked for
  std::vector<int> near_gpu;   // empty without a GPU, or where no cores are known to be nearer
};

struct CoreClaim {
  std::vector<int> cores;
  int threads = 1;  // its fair part of them
};

// A rank takes the cores near its GPU, of those that it may use, unless too few are left for the
// ranks that want them. Failing that: Open MPI binds each of up to two ranks to a single core
// unless told otherwise, and where such a default leaves a host's cores unused, they are dealt out
// evenly.
CoreClaim share_cores(const std::vector<CoreView>& ranks, int rank);

// Moves this rank to its share, and returns the compute threads that every rank has cores for.
int claim_cores(ProcessGroup& group, const std::vector<int>& near_gpu);

std::string host_name();
std::vector<int> own_cores();
// How many the process that started this one may use.
int launcher_core_count();
// Such as "0-3,8".
std::string ranges_of(const std::vector<int>& numbers);

}  // namespace stagecraft
