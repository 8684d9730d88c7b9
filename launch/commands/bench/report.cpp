#include "launch/commands/bench/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <sstream>

#include "launch/text_table.h"
#include "runtime/units.h"

namespace stagecraft::throughput {
namespace {

using Cells = std::vector<std::string>;

// A rank this far behind the fastest is named, since all the others will wait for it.
constexpr double kSlowRank = 0.85;

std::string percent(std::optional<double> share) {
  return share ? fmt::format("{:.1f}%", 100 * *share) : "-";
}

std::string byte_rate(double rate) {
  return fmt::format("{:.{}f} GB/s", rate / 1e9, rate < 1e10 ? 2 : 1);
}

std::string flop_rate(double rate) {
  return rate < 1e12 ? fmt::format("{:.1f} GFLOP/s", rate / 1e9)
                     : fmt::format("{:.1f} TFLOP/s", rate / 1e12);
}

std::string banner(bool emulated) {
  return emulated ? fmt::format("{}\n\n", kEmulatedWarning) : "";
}

// A line for each case, which may end in a remark that is too long for a column.
class CaseTable {
 public:
  explicit CaseTable(const Cells& headings) {
    add({"workload", "schedule", "ranks", "microbatches"}, headings, "");
  }

  void add(const Case& what, const Cells& figures, const std::string& remark) {
    add({what.workload, what.layout_name(), std::to_string(what.ranks),
         fmt::format("{} x {}", what.microbatches, what.microbatch_size)},
        figures, remark);
  }

  std::string text() const {
    std::istringstream lines(text_table(rows_, 2));
    std::string text;
    for (const std::string& remark : remarks_) {
      std::string line;
      std::getline(lines, line);
      text += fmt::format("{}{}{}\n", line, remark.empty() ? "" : "  ", remark);
    }
    return text;
  }

 private:
  void add(std::initializer_list<std::string> key, const Cells& figures, std::string remark) {
    Cells& row = rows_.emplace_back(key);
    row.insert(row.end(), figures.begin(), figures.end());
    for (std::string& cell : row) std::ranges::replace(cell, '\n', ' ');  // `text` counts lines
    remarks_.push_back(std::move(remark));
  }

  std::vector<Cells> rows_;
  Cells remarks_;
};

std::string describe_environment(const Environment& environment) {
  std::vector<Cells> rows;
  for (const Fact& fact : facts_of(environment)) rows.push_back({fact.label, fact.text});
  return text_table(rows, 2) + '\n';
}

std::string describe_devices(const std::vector<DeviceRates>& devices) {
  std::vector<Cells> rows = {{"rank", "matrix product", "memory copy", "from host", "to host"}};
  const double fastest = std::ranges::max(devices, {}, &DeviceRates::product_flops).product_flops;
  std::string notes;
  for (std::size_t rank = 0; rank < devices.size(); ++rank) {
    const DeviceRates& rates = devices[rank];
    rows.push_back({std::to_string(rank), flop_rate(rates.product_flops),
                    byte_rate(rates.copy_bytes), byte_rate(rates.upload_bytes),
                    byte_rate(rates.download_bytes)});
    if (rates.product_flops >= kSlowRank * fastest) continue;
    notes += fmt::format("Rank {} is slow: it multiplies at {} of the fastest rank's rate.\n", rank,
                         percent(rates.product_flops / fastest));
  }
  return text_table(rows, 1) + notes + '\n';
}

std::string describe_network(const Probes& probes) {
  std::vector<Cells> rows = {{"link", "reach", "latency", "bandwidth"}};
  for (const LinkRates& link : probes.links) {
    rows.push_back({fmt::format("{} to {}", link.from, link.to),
                    link.same_host ? "one host" : "two hosts", format_seconds(link.latency),
                    byte_rate(link.bandwidth)});
  }
  std::string text = text_table(rows, 2);
  if (const std::optional<AllReduceRates>& sum = probes.all_reduce) {
    text += fmt::format("All-reduce of {}: {}, a bus bandwidth of {}.\n", format_bytes(sum->bytes),
                        format_seconds(sum->seconds), byte_rate(sum->bus_bandwidth));
  }
  return text + '\n';
}

std::string describe_cases(const Results& results) {
  const Environment& environment = results.environment;
  CaseTable table({"tokens/s", environment.device == "cuda" ? "per GPU" : "per rank", "step",
                   "spread", "MFU", "of product", "bubble", "by span", "memory", "loss"});
  for (const Row& row : results.rows) {
    const std::optional<Figures> figures = figures_of(results, row);
    if (!figures || !row.measured) {
      table.add(row.what, {}, "not run: " + row.reason);
      continue;
    }
    const Measurement& measured = *row.measured;
    table.add(
        row.what,
        {format_count(figures->tokens_per_second),
         format_count(figures->tokens_per_second_per_device),
         format_seconds(figures->median_seconds), percent(figures->spread), percent(figures->mfu),
         percent(figures->product_share), percent(measured.makespan_bubble),
         percent(measured.span_bubble), format_bytes(std::ranges::max(measured.peak_bytes)),
         fmt::format("{:.5f}", measured.loss)},
        "");
  }
  return table.text() + '\n';
}

std::string describe_method(const Environment& environment) {
  const std::string mfu =
      environment.peak_flops
          ? fmt::format("tokens/s per GPU x FLOPs per token / {}, this card's dense {} peak",
                        flop_rate(*environment.peak_flops), environment.dtype)
          : fmt::format("none: no dense {} peak is known for this device", environment.dtype);
  return text_table(
      {{"step, spread", "the median after the warm-up; 10th to 90th percentile, over the median"},
       {"MFU", mfu},
       {"of product", "tokens/s x FLOPs per token / the ranks' measured matrix-product rate"},
       {"FLOPs per token", "6 N + 6 L C T: N weights in products, L layers, hidden C, sequence T"},
       {"bubble", "the busiest rank's idle share of the makespan, and of the longest rank's span"},
       {"memory", "of the fullest rank"}},
      2);
}

}  // namespace

std::string describe_results(const Results& results) {
  const Probes& probes = results.probes;
  return banner(results.environment.emulated) + describe_environment(results.environment) +
         (probes.devices.empty() ? "" : describe_devices(probes.devices)) +
         (probes.links.empty() ? "" : describe_network(probes)) + describe_cases(results) +
         describe_method(results.environment);
}

std::string describe_progress(const Results& results, const Row& row, std::size_t case_count) {
  const std::optional<Figures> figures = figures_of(results, row);
  std::string outcome = "not run: " + row.reason;
  if (figures) {
    outcome = results.environment.emulated ? "ran on an emulated GPU, whose times mean nothing"
                                           : format_count(figures->tokens_per_second) + " tokens/s";
  }
  const Case& what = row.what;
  return fmt::format("[{}/{}] {}, {}, ranks {}, microbatches {}: {}\n", results.rows.size(),
                     case_count, what.workload, what.layout_name(), what.ranks, what.microbatches,
                     outcome);
}

std::string describe_comparison(const Comparison& comparison) {
  CaseTable table({"tokens/s before", "spread", "after", "spread", "ratio"});
  for (const Comparison::Match& match : comparison.matches) {
    table.add(match.what,
              {format_count(match.before.tokens_per_second), percent(match.before.spread),
               format_count(match.after.tokens_per_second), percent(match.after.spread),
               fmt::format("{:.3f}", match.ratio)},
              name_of(match.verdict));
  }
  for (const Comparison::Unmatched& each : comparison.unmatched) table.add(each.what, {}, each.why);

  std::vector<Cells> rows;
  for (const Comparison::Difference& difference : comparison.differences) {
    rows.push_back({difference.label, "before", difference.before});
    rows.push_back({"", "after", difference.after});
  }
  return banner(comparison.emulated) + table.text() +
         (rows.empty() ? "\nThe environments are the same.\n"
                       : "\nThe environments differ:\n" + text_table(rows, 3));
}

}  // namespace stagecraft::throughput
