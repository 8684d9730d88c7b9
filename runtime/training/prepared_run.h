#pragma once

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/weights.h"
#include "runtime/checkpoint/assets.h"
#include "runtime/data/loader.h"
#include "runtime/execution/kernel_context.h"
#include "runtime/faults/settings.h"
#include "runtime/offload/tiers.h"
#include "runtime/planning/choice.h"
#include "runtime/planning/layout.h"
#include "runtime/profile/layer_times.h"
#include "runtime/training/batch_size.h"

namespace stagecraft {

struct DataRequest {
  std::vector<std::string> paths = {"synthetic"};
  std::string tokenizer;            // its path; empty where text is read as bytes
  std::string text_field = "text";  // of JSONL records
  std::string token_type;           // of token files with no header; may be empty
  bool bytes_are_tokens = false;    // the user chose them, and did not just give no tokenizer
  bool shuffle = true;
  std::vector<std::string> validation_paths;
  double validation_fraction = 0;  // in place of those: this much from the end of the data
  std::int64_t validation_batches = 100;
};

struct MemoryRequest {
  std::optional<std::int64_t> limit;  // on all that a rank plans on its device
  // By default host memory if there is a limit or the table has offload cells, and else none.
  std::optional<std::vector<Tier>> tiers;
  // By default the one that the limit, or else the table's cells, call for; with neither, adaptive.
  std::optional<OffloadPolicy> policy;
  TierOptions options;
};

struct RunDescription {
  ModelConfig config;
  std::string folder;  // a SavedModel's, to start from; empty for random weights
  // `choose_batch` takes these, and the layout's count of microbatches.
  std::optional<std::int64_t> microbatch_size;
  std::int64_t seq = 1;
  BaseMicrobatch base_microbatch;
  std::optional<std::int64_t> global_batch;
  std::optional<std::int64_t> resumed_batch;
  // The job sets its rank count, `evaluates` and `offload`, and its schedule if that is empty.
  LayoutRequest layout;
  AutoOptions planning;  // for the schedule `auto`
  MemoryRequest memory;
  DataRequest data;
  std::uint64_t seed = 0;
  Measure measure = Measure::yes;  // the costs that balance the stages
  std::optional<Timings> timings;  // those costs, if already known
  std::string profile_path;        // or a file that has them, for this model and device
};

// A training run that is checked and planned, and has not yet taken its memory.
class PreparedRun {
 public:
  // All ranks call this together. Bad input throws AgreedFailure. `compute` must outlive the job.
  PreparedRun(ProcessGroup& group, const Compute& compute, RunDescription request);

  const Model& model() const { return *model_; }
  const WeightSource& weights() const { return *weights_; }
  const Assets& assets() const { return assets_; }
  KernelContext& kernels() const { return *kernels_; }
  const Timings& timings() const { return timings_; }
  bool timings_are_measured() const { return timings_are_measured_; }
  // The latest. Earlier ones stay valid.
  const Layout& layout() const { return later_layouts_.empty() ? layout_ : later_layouts_.back(); }
  // The schedule's name or file, or what was chosen.
  const std::string& schedule() const { return layout_request_.schedule; }
  // From any thread: the first layout with another table of the same placement, in arenas no
  // smaller.
  Layout layout_for(const Table& table) const;
  const Layout& switch_to(const Table& table) {
    return later_layouts_.emplace_back(layout_for(table));
  }
  const Tiers& tiers() const { return tiers_; }
  OffloadPolicy offload_policy() const { return layout_request_.offload.policy; }
  const BatchShape& batch_shape() const { return batch_shape_; }
  const Loader& training_data() const { return *training_data_; }
  const std::optional<Loader>& validation_data() const { return validation_data_; }
  // What the user should know of the batch and the profile.
  const std::vector<std::string>& notices() const { return notices_; }
  // What fixes the model and the order of its samples, and so may not change in a resume.
  const Settings& settings() const { return settings_; }
  // All that each rank will have on its device.
  const std::vector<std::int64_t>& device_bytes() const { return device_bytes_; }

 private:
  void set_batch(const BatchRequest& request, DType dtype);
  void open_data(const RunDescription& request, BatchRequest batch);
  Timings profiled_timings(const std::string& path, const Compute& compute, BatchRequest batch);
  OffloadRequest open_offload(ProcessGroup& group, const Compute& compute,
                              const MemoryRequest& request, bool has_cells);
  std::int64_t bytes_beside_plan(ProcessGroup& group) const;
  void plan(ProcessGroup& group, RunDescription request);

  std::unique_ptr<Model> model_;
  std::unique_ptr<WeightSource> weights_;
  Assets assets_;
  BatchShape batch_shape_;
  std::optional<Loader> training_data_;
  std::optional<Loader> validation_data_;
  Settings settings_;
  std::vector<std::string> notices_;
  std::unique_ptr<KernelContext> kernels_;
  Timings timings_;
  bool timings_are_measured_ = false;
  Tiers tiers_;
  LayoutRequest layout_request_;
  Layout layout_;
  std::list<Layout> later_layouts_;
  std::vector<std::int64_t> device_bytes_;
};

}  // namespace stagecraft
