#include "runtime/measure/sizing.h"

#include <algorithm>

#include "scheduler/schedules.h"
#include "scheduler/timing/summary.h"

namespace stagecraft {

OffloadLoad simulate_offload_load(const RunDescription& description, const Hardware& hardware,
                                  int ranks) {
  const std::string& name = description.schedule.name;
  if (!names_table_file(name)) schedule_summary(name);  // throws unless a generator has this name
  Machine machine(hardware, ranks);
  const RunPlan plan = plan_run(description, machine);
  const Layout& layout = plan.layout;
  OffloadLoad load{plan.batch, summarize(layout.plan, predict_step(layout, plan.timings)).step};
  const Costs costs = stage_costs(layout.workload, layout.split);
  for (const std::vector<Op>& row : layout.table.rows) {
    double bytes = 0;
    for (const Op& op : row) bytes += op.kind == OpKind::F ? costs.of(op.stage).held_after_f : 0;
    load.saved_bytes = std::max(load.saved_bytes, bytes);
  }
  return load;
}

}  // namespace stagecraft
