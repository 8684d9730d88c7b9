#include <fmt/ranges.h>

#include "launch/command.h"
#include "launch/flags/device_flags.h"
#include "launch/standard_output.h"
#include "launch/text_table.h"
#include "runtime/measure/environment.h"
#include "runtime/placement/cores.h"
#include "runtime/placement/launch_warnings.h"
#include "runtime/placement/survey.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

std::string describe_sites(const std::vector<RankSite>& sites) {
  std::vector<std::vector<std::string>> rows = {{"rank", "host", "cores", "NUMA", "device", "GPU",
                                                 "matrix product", "to rank", "latency",
                                                 "bandwidth"}};
  for (const RankSite& site : sites) {
    std::vector<std::string> row = {std::to_string(rows.size() - 1),
                                    site.host,
                                    ranges_of(site.cores),
                                    site.numa_nodes.empty() ? "-" : ranges_of(site.numa_nodes),
                                    site.device,
                                    site.gpu.empty() ? "-" : site.gpu.substr(0, site.gpu.find(' ')),
                                    fmt::format("{:.0f} GFLOP/s", site.product_flops / 1e9)};
    if (site.link) {
      row.insert(row.end(), {std::to_string(site.link->to), format_seconds(site.link->latency),
                             fmt::format("{:.2f} GB/s", site.link->bandwidth / 1e9)});
    }
    rows.push_back(row);
  }
  return text_table(rows, 6);
}

class DoctorCommand final : public Command {
 public:
  void declare(Flags& flags) override { device_.declare(flags); }
  bool collective() const override { return true; }

  void run(ProcessGroup& group) override {
    ComputeRequest request = device_.resolve();
    request.sharing = GpuSharing::shared;  // a shared GPU gets a warning here, not a refusal
    const Compute compute = open_compute(group, request);
    const Environment environment = survey_environment(group, compute);
    const std::vector<RankSite> sites = survey_sites(group, compute);
    if (group.rank() != 0) return;

    print_out("{}\n{}\n",
              text_table({{"stagecraft", environment.version},
                          {"MPI", ProcessGroup::library_version()},
                          {"libraries", fmt::format("{}", fmt::join(environment.libraries, ", "))},
                          {"device", compute.description}},
                         2),
              describe_sites(sites));
    for (const std::string& notice : compute.notices) print_out("note: {}\n", notice);
    const std::vector<std::string> warnings = find_launch_warnings(sites);
    for (const std::string& warning : warnings) print_out("WARNING: {}\n", warning);
    if (warnings.empty()) print_out("No known launch problem was found.\n");
  }

 private:
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<Command> make_doctor_command() { return std::make_unique<DoctorCommand>(); }

}  // namespace stagecraft
