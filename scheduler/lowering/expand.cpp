#include <algorithm>
#include <utility>

#include "scheduler/dataflow.h"
#include "scheduler/lowering/graph.h"
#include "scheduler/lowering/passes.h"

namespace stagecraft::lowering {
namespace {

// By rank: how many forwards, at the start of its row, need no backward to have run anywhere.
std::vector<int> prefix_lengths(const Table& table) {
  const Dataflow flow(table);
  std::vector<bool> early(flow.tensors());
  std::vector<bool> ended(table.ranks());
  std::vector<int> lengths(table.ranks());
  walk(table, [&](int rank, const Op& op, int /*sender*/) {
    if (!is_compute(op.kind) || ended[rank]) return;
    ended[rank] = op.kind != OpKind::F || (op.stage > 0 && !early[flow.input(op)]);
    if (ended[rank]) return;
    early[flow.output(op)] = true;
    ++lengths[rank];
  });
  return lengths;
}

class Expander {
 public:
  Expander(const Placement& placement, const Workload& workload, const Plan& plan)
      : placement_(placement), workload_(workload), plan_(plan) {
    graph_.last_compute.assign(plan.mesh.pipeline, -1);
    graph_.last_backward.assign(plan.mesh.pipeline, std::vector(workload.layers.size(), -1));
    for (const Workload::Layer& layer : workload.layers)
      passes_.push_back(passes_of(layer, plan.mesh, plan.purpose));
    for (const std::vector<int>& rank_of : placement) values_.push_back(values_of(rank_of));
  }

  // The nodes that are added from here on have this phase.
  void mark(int rank, Action action, Phase phase) {
    graph_.phase = phase;
    graph_.add_compute(rank, {{.action = action}});
  }

  void add_op(int rank, int column, const Op& op, int first_layer, int end_layer) {
    const auto add = [&](int layer, const std::vector<Instruction>& pass) {
      for (const Instruction& pattern : pass) add_instruction(rank, column, op, layer, pattern);
    };
    if (op.kind == OpKind::F) {
      for (int layer = first_layer; layer < end_layer; ++layer) add(layer, passes_[layer].forward);
      return;
    }
    if (plan_.purpose == Purpose::evaluate) return;
    // In BW, each layer's W follows its B at once, while their tensors are still in cache.
    for (int layer = end_layer - 1; layer >= first_layer; --layer) {
      if (op.kind != OpKind::W) {
        renew_recomputed(op.microbatch, layer);
        add(layer, passes_[layer].recompute);
        add(layer, passes_[layer].backward_input);
      }
      if (op.kind != OpKind::B) add(layer, passes_[layer].backward_weight);
      graph_.last_backward[rank][layer] = graph_.last_compute[rank];
    }
  }

  Graph finish() {
    for (int microbatch = 0; microbatch < std::ssize(placement_); ++microbatch) {
      for (int layer = 0; layer + 1 < std::ssize(workload_.layers); ++layer) {
        if (placement_[microbatch][layer] == placement_[microbatch][layer + 1]) continue;
        add_hop(values_with(microbatch, layer, Role::output),
                values_with(microbatch, layer + 1, Role::input));
        if (plan_.purpose == Purpose::evaluate) continue;
        add_hop(values_with(microbatch, layer + 1, Role::input_gradient),
                values_with(microbatch, layer, Role::output_gradient));
      }
    }
    return std::move(graph_);
  }

 private:
  using Values = std::vector<std::int64_t>;

  // The nodes that touch a value.
  struct Uses {
    int first = -1;
    int last = -1;
    int writer = -1;  // the last, recomputation aside
  };

  std::int64_t add_value(std::int64_t bytes) {
    graph_.value_bytes.push_back(bytes);
    uses_.emplace_back();
    return std::ssize(uses_) - 1;
  }

  // By layer and tensor, for one microbatch. Neighbours on one rank share the values between them.
  std::vector<Values> values_of(const std::vector<int>& rank_of) {
    std::vector<Values> values(workload_.layers.size());
    for (std::size_t index = 0; index < values.size(); ++index) {
      const Workload::Layer& layer = workload_.layers[index];
      for (const Workload::Tensor& tensor : layer.tensors)
        values[index].push_back(add_value(tensor.bytes));
      if (index == 0 || rank_of[index] != rank_of[index - 1]) continue;
      for (const auto& [own, earlier] : {std::pair(Role::input, Role::output),
                                         std::pair(Role::input_gradient, Role::output_gradient)}) {
        const std::vector<int> tensors = layer.tensors_with(own);
        const std::vector<int> shared = workload_.layers[index - 1].tensors_with(earlier);
        for (std::size_t k = 0; k < tensors.size(); ++k)
          values[index][tensors[k]] = values[index - 1][shared.at(k)];
      }
    }
    return values;
  }

  Values values_with(int microbatch, int layer, Role role) const {
    Values values;
    for (const int tensor : workload_.layers[layer].tensors_with(role))
      values.push_back(values_[microbatch][layer][tensor]);
    return values;
  }

  // From here on the recomputed tensors are new values, so that F's copies end with F.
  void renew_recomputed(int microbatch, int layer) {
    const std::vector<Workload::Tensor>& tensors = workload_.layers[layer].tensors;
    for (std::size_t index = 0; index < tensors.size(); ++index) {
      if (tensors[index].recomputed)
        values_[microbatch][layer][index] = add_value(tensors[index].bytes);
    }
  }

  // A collective follows the rank's latest kernels. Later kernels wait for it only if they touch
  // one of its tensors.
  void add_instruction(int rank, int column, const Op& op, int layer, const Instruction& pattern) {
    const Workload::Layer& described = workload_.layers[layer];
    const Values& values = values_[op.microbatch][layer];
    const int number = static_cast<int>(graph_.nodes.size());
    Node node{.instruction = pattern, .ranks = {rank}};
    Instruction& instruction = node.instruction;
    instruction.op = op;
    instruction.layer = layer;
    for (std::int64_t& operand : instruction.operands) {
      if (operand == kAbsent) continue;
      operand = values[operand];
      Uses& uses = uses_[operand];
      if (uses.last >= 0 && graph_.nodes[uses.last].instruction.action == Action::exchange)
        node.after.push_back(uses.last);
      if (uses.first < 0) uses.first = number;
      uses.last = number;
    }
    for (std::size_t index = 0; index < described.segments.size(); ++index) {
      // A segment that runs again may also write the layer's output, which left after F.
      if (!has_segment(instruction.segments, index) || pattern.action == Action::recompute)
        continue;
      for (const int tensor : described.segments[index].writes)
        uses_[values[tensor]].writer = number;
    }

    if (instruction.action != Action::exchange) {
      instruction.column = column;
      node.seconds = kernel_seconds(workload_, instruction);
      graph_.add_compute(rank, std::move(node));
      return;
    }
    const int members = plan_.mesh.size(instruction.axis);
    const std::int64_t whole = std::ranges::max(instruction.sizes);
    const std::int64_t traded = whole - whole / members;
    if (instruction.collective == Collective::reduce_scatter && traded > 0) {
      instruction.operands.push_back(add_value(traded));
      instruction.sizes.push_back(traded);
    }
    const int farthest = plan_.mesh.peer(0, instruction.axis, members - 1);
    node.seconds = traded > 0 ? workload_.network.between(0, farthest).seconds(traded) : 0;
    node.after.push_back(graph_.last_compute[rank]);
    graph_.add(std::move(node));
  }

  void add_hop(const Values& sent, const Values& received) {
    if (sent.empty()) return;
    Node hop{.instruction = {.action = Action::exchange, .collective = Collective::send},
             .seconds = workload_.hop_seconds};
    Instruction& instruction = hop.instruction;
    for (std::size_t index = 0; index < sent.size(); ++index) {
      hop.after.push_back(uses_[sent[index]].writer);
      instruction.sizes.push_back(graph_.value_bytes[sent[index]]);
      graph_.nodes.at(uses_[received.at(index)].first).after.push_back(std::ssize(graph_.nodes));
    }
    const Node& source = graph_.nodes.at(std::ranges::max(hop.after));
    const Link link{source.ranks[0], graph_.nodes[uses_[received[0]].first].ranks[0]};
    hop.ranks = {link.from, link.to};
    instruction.stream =
        kFirstLinkStream +
        static_cast<int>(std::ranges::lower_bound(plan_.links, link) - plan_.links.begin());
    graph_.phase = source.instruction.phase;
    instruction.op = source.instruction.op;
    instruction.layer = source.instruction.layer;
    instruction.operands = sent;
    instruction.operands.insert(instruction.operands.end(), received.begin(), received.end());
    graph_.add(std::move(hop));
  }

  const Placement& placement_;
  const Workload& workload_;
  const Plan& plan_;
  std::vector<LayerPasses> passes_;  // by layer
  Graph graph_;
  std::vector<Uses> uses_;                   // by value
  std::vector<std::vector<Values>> values_;  // by microbatch
};

}  // namespace

Graph expand(const Table& table, const std::vector<int>& split, const Placement& placement,
             const Workload& workload, const Plan& plan) {
  const bool cut = plan.sync == OptimizerSync::post_validate;
  const std::vector<int> prefix = cut ? prefix_lengths(table) : std::vector<int>();
  Expander expander(placement, workload, plan);
  for (int rank = 0; rank < table.ranks(); ++rank) {
    expander.mark(rank, Action::begin, cut ? Phase::prefix : Phase::body);
    int computed = 0;
    for (int column = 0; column < std::ssize(table.rows[rank]); ++column) {
      const Op& op = table.rows[rank][column];
      if (!is_compute(op.kind)) continue;
      if (cut && computed++ == prefix[rank]) expander.mark(rank, Action::clear, Phase::body);
      expander.add_op(rank, column, op, split[op.stage], split[op.stage + 1]);
    }
  }
  return expander.finish();
}

}  // namespace stagecraft::lowering
