#include <fmt/format.h>
#include <fmt/ranges.h>

#include "comm/gather.h"
#include "launch/command.h"
#include "launch/commands/bench/environment.h"
#include "launch/flags/device_flags.h"
#include "launch/standard_output.h"
#include "launch/text_table.h"
#include "runtime/placement/cores.h"
#include "runtime/placement/launch_warnings.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

std::vector<RankSite> survey_sites(ProcessGroup& group, const Compute& compute) {
  const std::vector<std::string> hosts = group.all_gather(host_name());
  const std::vector<int> host_cores = gather(group, launcher_core_count());
  const std::vector<std::vector<int>> cores = gather_lists(group, own_cores());
  const std::vector<std::vector<int>> numa_nodes = gather_lists(group, compute.numa_nodes);
  const std::vector<std::string> names = group.all_gather(compute.device->info().name);
  const std::vector<std::string> gpus =
      group.all_gather(compute.on_gpu() ? compute.memory_pool : "");
  const std::vector<std::string> libraries =
      group.all_gather(fmt::format("{}", fmt::join(compute.device->info().libraries, ", ")));
  const std::vector<DeviceRates> rates = probe_devices(group, compute);
  const std::vector<LinkRates> links = probe_links(group, compute);

  std::vector<RankSite> sites(group.size());
  for (int rank = 0; rank < group.size(); ++rank) {
    sites[rank] = {hosts[rank],     host_cores[rank],         cores[rank], names[rank], gpus[rank],
                   libraries[rank], rates[rank].product_flops};
    sites[rank].numa_nodes = numa_nodes[rank];
  }
  for (const LinkRates& link : links) sites[link.from].link = link;
  return sites;
}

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
    request.sharing = GpuSharing::shared;  // to be warned of, not refused
    const Compute compute = open_compute(group, request);
    const throughput::Environment environment = throughput::survey_environment(group, compute);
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
    const std::vector<std::string> traps = find_launch_warnings(sites);
    for (const std::string& trap : traps) print_out("WARNING: {}\n", trap);
    if (traps.empty()) print_out("No known trap was found.\n");
  }

 private:
  DeviceFlags device_;
};

}  // namespace

std::unique_ptr<Command> make_doctor_command() { return std::make_unique<DoctorCommand>(); }

}  // namespace stagecraft
