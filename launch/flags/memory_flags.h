#pragma once

#include <optional>
#include <string>
#include <vector>

#include "launch/flags/flags.h"
#include "runtime/description/run_description.h"

// The flags that trade memory for time. Each `resolve` throws std::invalid_argument.
namespace stagecraft {

// A size such as 40GiB, above zero.
std::int64_t bytes_in(const char* flag, const std::string& text);

inline constexpr const char* kUsualEndurance = "600TB";  // of a 1 TB consumer SSD

class RecomputeFlag {
 public:
  void declare(Flags& flags);
  std::optional<Recompute> resolve() const;

 private:
  std::string level_;
};

// Where the tiers are, whichever of them a run uses.
class TierFlags {
 public:
  void declare(Flags& flags);
  MemoryDescription resolve() const;

 private:
  std::vector<std::string> folders_;
  std::string host_limit_;
  std::string rate_;
  std::string gpudirect_ = "auto";
};

class MemoryFlags {
 public:
  void declare(Flags& flags);
  MemoryDescription resolve() const;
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
