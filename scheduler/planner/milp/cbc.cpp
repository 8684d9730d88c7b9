#include "scheduler/planner/milp/cbc.h"

#include <CbcEventHandler.hpp>
#include <CbcModel.hpp>
#include <CglProbing.hpp>
#include <ClpEventHandler.hpp>
#include <CoinModel.hpp>
#include <OsiClpSolverInterface.hpp>
#include <algorithm>
#include <limits>

namespace stagecraft::planner {
namespace {

// CBC may mistake an interrupted linear program for one that has no solution. Only the bound that
// it had reached before an interruption therefore counts as proven.
struct Watch {
  const Budget& budget;
  double bound;
  bool was_interrupted = false;

  bool should_stop() { return was_interrupted = was_interrupted || budget.is_interrupted(); }
};

class SimplexWatcher : public ClpEventHandler {
 public:
  explicit SimplexWatcher(Watch& watch) : watch_(&watch) {}
  ClpEventHandler* clone() const override { return new SimplexWatcher(*this); }
  int event(Event what) override {
    constexpr int kGoOn = -1;
    return what == endOfIteration && watch_->should_stop() ? 0 : kGoOn;
  }

 private:
  Watch* watch_;
};

class TreeWatcher : public CbcEventHandler {
 public:
  explicit TreeWatcher(Watch& watch) : watch_(&watch) {}
  CbcEventHandler* clone() const override { return new TreeWatcher(*this); }
  using CbcEventHandler::event;
  CbcAction event(CbcEvent what) override {
    if (what != node && what != treeStatus) return noAction;
    if (watch_->should_stop()) return stop;
    if (what == treeStatus && model_->parentModel() == nullptr) {
      watch_->bound = std::max(watch_->bound, model_->getBestPossibleObjValue());
    }
    return noAction;
  }

 private:
  Watch* watch_;
};

void load(OsiClpSolverInterface& solver, const LinearModel& model) {
  CoinModel loaded;
  for (const auto& [name, lower, upper, is_binary] : model.variables()) {
    loaded.addColumn(0, nullptr, nullptr, lower, upper, 0, nullptr, is_binary);
  }
  loaded.setObjective(0, 1);
  for (const Linear& row : model.rows()) {
    const int index = loaded.numberRows();
    loaded.addRow(0, nullptr, nullptr, -row.constant);
    for (const auto& [variable, factor] : row.terms) loaded.setElement(index, variable, factor);
  }
  solver.loadFromCoinModel(loaded);
}

}  // namespace

Solved solve_with_cbc(const LinearModel& model, double step, int most_nodes, const Budget& budget) {
  constexpr double kNoSolution = std::numeric_limits<double>::infinity();
  if (std::ranges::any_of(model.rows(), &Linear::is_constant)) {
    return {.bound = kNoSolution, .is_complete = true};
  }
  Watch watch = {budget, model.variables()[0].lower};
  OsiClpSolverInterface solver;
  solver.messageHandler()->setLogLevel(0);
  solver.setHintParam(OsiDoReducePrint, true, OsiHintTry);
  load(solver, model);
  const SimplexWatcher simplex_watcher(watch);
  solver.getModelPtr()->passInEventHandler(&simplex_watcher);

  CbcModel tree(solver);
  tree.setLogLevel(0);
  const TreeWatcher tree_watcher(watch);
  tree.passInEventHandler(&tree_watcher);
  tree.setMaximumNodes(most_nodes);
  tree.setIntegerTolerance(1e-7);
  tree.setCutoffIncrement(step);
  tree.setNumberStrong(5);
  tree.setNumberBeforeTrust(2);
  CglProbing probing;
  probing.setMaxPass(1);
  probing.setMaxProbe(20);
  probing.setRowCuts(0);
  tree.setMaximumCutPassesAtRoot(2);
  tree.setMaximumCutPasses(1);
  tree.addCutGenerator(&probing, 1, "probing");
  tree.branchAndBound();

  Solved solved = {.bound = watch.bound, .nodes = tree.getNodeCount()};
  if (const double* values = tree.bestSolution()) {
    solved.values.assign(values, values + model.variables().size());
  }
  if (watch.was_interrupted || tree.isAbandoned()) return solved;
  solved.is_complete = tree.isProvenOptimal() || tree.isProvenInfeasible();
  if (solved.is_complete) {
    solved.bound = solved.values.empty() ? kNoSolution : solved.values[0];
  } else {
    solved.bound = std::max(solved.bound, tree.getBestPossibleObjValue());
  }
  return solved;
}

}  // namespace stagecraft::planner
