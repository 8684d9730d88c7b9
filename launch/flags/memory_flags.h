#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/flags/flags.h"
#include "runtime/training/prepared_run.h"

// The flags that trade memory for time. What resolves them throws std::invalid_argument.
namespace stagecraft {

// A size such as 40GiB, above zero.
std::int64_t bytes_in(const char* flag, const std::string& text);

inline constexpr const char* kUsualEndurance = "600TB";  // of a 1 TB consumer SSD

class RecomputeFlag {
 public:
  void declare(Flags& flags);
  Recompute resolve() const;
  bool given() const { return !level_.empty(); }

 private:
  std::string level_;
};

// Where the tiers are, whichever of them a run uses.
class TierFlags {
 public:
  void declare(Flags& flags);
  TierOptions resolve() const;
  bool names_folders() const { return !folders_.empty(); }

 private:
  std::vector<std::string> folders_;
  std::string host_limit_;
  std::string rate_;
  std::string gpudirect_ = "auto";
};

class MemoryFlags {
 public:
  void declare(Flags& flags);
  const RecomputeFlag& recompute() const { return recompute_; }
  MemoryRequest resolve() const;
  double ssd_endurance() const { return bytes_in("--ssd-endurance", endurance_); }

 private:
  RecomputeFlag recompute_;
  TierFlags tiers_;
  std::string offload_;
  std::string policy_;
  std::string limit_;
  std::string endurance_ = kUsualEndurance;
};

}  // namespace stagecraft
