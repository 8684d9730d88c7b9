#include "launch/flags/memory_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "runtime/units.h"

namespace stagecraft {
namespace {

template <typename Enum, typename Names>
Enum named(const Names& names, const std::string& name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

std::optional<std::int64_t> bytes_if_given(const char* flag, const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(bytes_in(flag, text));
}

}  // namespace

std::int64_t bytes_in(const char* flag, const std::string& text) {
  const std::optional<std::int64_t> bytes = parse_bytes(text);
  if (bytes > 0) return *bytes;
  throw std::invalid_argument(fmt::format(
      "{} is '{}', but must be a number of bytes above 0; write it like 1500000, 1.5GB or 40GiB",
      flag, text));
}

void RecomputeFlag::declare(Flags& flags) {
  flags
      .add("--recompute", &level_, "before B, redo norms and activation functions, or whole layers")
      .one_of({kRecomputeNames.begin(), kRecomputeNames.end()})
      .stored();
}

Recompute RecomputeFlag::resolve() const {
  return given() ? named<Recompute>(kRecomputeNames, level_) : Recompute::none;
}

void TierFlags::declare(Flags& flags) {
  flags.add("--offload-dir", &folders_, "a folder on each SSD; by default the working one");
  flags.add("--host-limit", &host_limit_,
            "bytes that a rank may pin for offload, beside or before its SSDs");
  flags.add("--offload-rate", &rate_, "bytes a second to plan with, in place of a measurement");
  flags.add("--gpudirect", &gpudirect_, "GPUDirect Storage, where it works")
      .one_of({"auto", "off"});
}

TierOptions TierFlags::resolve() const {
  TierOptions options{.host_bytes = bytes_if_given("--host-limit", host_limit_),
                      .rate = bytes_if_given("--offload-rate", rate_),
                      .gpudirect = gpudirect_ == "auto"};
  if (names_folders()) options.folders = folders_;
  return options;
}

void MemoryFlags::declare(Flags& flags) {
  flags.section("Memory");
  flags.add("--memory-limit", &limit_, "bytes, such as 40GiB, that a rank may plan on its device");
  recompute_.declare(flags);
  flags
      .add("--offload", &offload_,
           "where idle tensors go; by default host, if a limit or the table needs it")
      .one_of({"none", "host", "ssd"});
  flags
      .add("--offload-policy", &policy_,
           "what goes: the table's cells, all that can be hidden, what the limit needs, or all")
      .one_of({kOffloadPolicyNames.begin(), kOffloadPolicyNames.end()});
  tiers_.declare(flags);
  flags.add("--ssd-endurance", &endurance_, "the bytes written that one SSD is rated for");
}

MemoryRequest MemoryFlags::resolve() const {
  MemoryRequest request{.limit = bytes_if_given("--memory-limit", limit_),
                        .options = tiers_.resolve()};
  const bool bounds_host = request.options.host_bytes.has_value();
  if (offload_ == "none") {
    request.tiers.emplace();
  } else if (offload_ == "host" || (offload_.empty() && bounds_host)) {
    request.tiers = {Tier::host};
    if (bounds_host && tiers_.names_folders()) request.tiers->push_back(Tier::ssd);
  } else if (offload_ == "ssd" || tiers_.names_folders()) {
    request.tiers = {Tier::ssd};
    if (bounds_host) request.tiers->push_back(Tier::host);
  }
  if (!policy_.empty()) request.policy = named<OffloadPolicy>(kOffloadPolicyNames, policy_);
  if (request.policy == OffloadPolicy::lifetime && !request.limit) {
    throw std::invalid_argument(
        "--offload-policy is 'lifetime', which offloads what a limit needs, but there is none; "
        "give "
        "--memory-limit, or choose 'adaptive'");
  }
  return request;
}

}  // namespace stagecraft
