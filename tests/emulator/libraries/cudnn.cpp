// Stands in for cuDNN's backend API, under the real frontend. The program has cuDNN only where
// STAGECRAFT_EMULATED_CUDNN is set.

#include "kernels/cuda/attention/cudnn.h"

#include <cudnn.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <vector>

#include "tests/emulator/device/streams.h"
#include "tests/emulator/libraries/cudnn_descriptor.h"
#include "tests/emulator/state.h"

using namespace stagecraft::emulator;

struct cudnnContext {
  int device;
  cudaStream_t stream = nullptr;
};

namespace {

// The frontend spells attention out in plain operations from this version up to 9.20.
constexpr std::size_t kVersion = 91900;
constexpr const char* kVariable = "STAGECRAFT_EMULATED_CUDNN";

// The frontend asks a shared CUDA runtime for the thread's context, and leaves the thread alone if
// it cannot. A real runtime must never see an emulated stream, so it is given a library with none.
[[maybe_unused]] const int kNoRuntime = setenv("CUDNN_FRONTEND_CUDART_LIB_NAME", "libc.so.6", 1);

enum class Mode : std::uint8_t {
  on,
  wrong,
  wrong_on_one_sample,
  failing,
  no_plans,
  no_short_plans
};

Mode mode() {
  constexpr std::array<std::string_view, 6> kNames{"on",      "wrong",    "wrong-on-one-sample",
                                                   "failing", "no-plans", "no-short-plans"};
  const char* setting = std::getenv(kVariable);
  const std::string_view name = setting == nullptr ? "" : setting;
  const auto* found = std::ranges::find(kNames, name);
  require(found != kNames.end(), "{} is '{}'; set it to one of {}", kVariable, name,
          fmt::format("{}", fmt::join(kNames, ", ")));
  return static_cast<Mode>(found - kNames.begin());
}

// What an engine makes of a graph.
struct Survey {
  Index scores{1, 1, 1, 1};  // the shape of the first product
  bool nondeterministic = false;
  std::int64_t workspace_bytes = 256;
};

// As on Hopper before cuDNN 9.25. A backward pass has five products. It either adds the last, the
// queries' gradient, into fp32 memory in any order, or stores the gradient of every score.
Survey survey_of(const OperationGraph& graph) {
  std::vector<GraphTensor> products;
  for (const Operation& operation : graph.operations) {
    if (operation.kind != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) continue;
    products.push_back(graph.tensors.at(operation.output));
  }
  Survey survey;
  if (!products.empty()) survey.scores = products.front().dims;
  if (products.size() < 5) return survey;
  survey.nondeterministic = products.back().type == CUDNN_DATA_FLOAT;
  if (survey.nondeterministic) return survey;
  using stagecraft::round_up;
  const auto [samples, heads, queries, keys] = survey.scores;
  survey.workspace_bytes += samples * heads * round_up(queries, 64) * round_up(keys, 128) * 2;
  return survey;
}

Descriptor engine_config_for(const std::shared_ptr<const OperationGraph>& graph) {
  const Survey survey = survey_of(*graph);
  const std::int64_t zero = 0;
  const auto note = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  engine.graph = graph;
  engine.set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &zero);
  engine.set(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
             survey.nondeterministic ? 1 : 0, &note);
  engine.set(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, 0, nullptr);
  engine.finalize();

  Descriptor config(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  const void* handle = &engine;
  config.set(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &handle);
  config.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  config.set(CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, CUDNN_TYPE_INT32, 1, &zero);
  config.set(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &survey.workspace_bytes);
  config.finalize();
  return config;
}

void run_heuristics(Descriptor& heuristics) {
  const auto graph = heuristics.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH).graph;
  const bool refused = mode() == Mode::no_plans ||
                       (mode() == Mode::no_short_plans && survey_of(*graph).scores[3] < 128);
  const Descriptor config = engine_config_for(graph);
  const void* handle = &config;
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, refused ? 0 : 1,
                 &handle);
}

// The real library compiles and loads kernels here.
void build_plan(Descriptor& plan) {
  drain_device();
  const Descriptor& config = plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
  plan.graph = config.child(CUDNN_ATTR_ENGINECFG_ENGINE).graph;
  const auto bytes = config.value<std::int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes);
}

// Scalars are read at the call, as cuDNN passes them on by value.
Operands operands_of(const OperationGraph& graph, const Descriptor& pack) {
  const auto uids = pack.values<Uid>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto pointers = pack.values<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  Operands operands;
  for (const auto& [uid, tensor] : graph.tensors) {
    if (tensor.home == GraphTensor::Home::is_virtual) continue;
    const auto found = std::ranges::find(uids, uid);
    require(found != uids.end(), "cuDNN is given no pointer for tensor {}", uid);
    void* data = pointers.at(found - uids.begin());
    if (tensor.home == GraphTensor::Home::by_value) {
      require(locate(data, sizeof(float)) != Place::device,
              "cuDNN's tensor {} is passed by value, and belongs on the host", uid);
      operands.scalars[uid] = *static_cast<const float*>(data);
      continue;
    }
    require_device_memory(data, tensor.extent() * tensor.element_bytes(), "a tensor of cuDNN's");
    require(reinterpret_cast<std::uintptr_t>(data) % tensor.alignment == 0,
            "cuDNN's tensor {} is not aligned to the {} bytes that it declares", uid,
            tensor.alignment);
    operands.pointers[uid] = data;
  }
  return operands;
}

// Q, K and V interleave, so this looks at each run of bytes.
void require_separate_outputs(const OperationGraph& graph, const Operands& operands,
                              const void* workspace, std::int64_t workspace_bytes) {
  struct Range {
    std::uintptr_t begin;
    std::int64_t bytes;
    bool written;
  };
  std::vector<Range> ranges{{reinterpret_cast<std::uintptr_t>(workspace), workspace_bytes, true}};
  for (const auto& [uid, data] : operands.pointers) {
    const GraphTensor& tensor = graph.tensors.at(uid);
    for (const auto [offset, bytes] : runs_of(tensor)) {
      ranges.push_back({reinterpret_cast<std::uintptr_t>(data) + offset, bytes, tensor.written});
    }
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  std::uintptr_t end_of_any = 0;
  std::uintptr_t end_of_written = 0;
  for (const auto [begin, bytes, written] : ranges) {
    require(begin >= (written ? end_of_any : end_of_written),
            "an output of cuDNN's, or its workspace, overlaps itself or another operand");
    end_of_any = std::max<std::uintptr_t>(end_of_any, begin + bytes);
    if (written) end_of_written = begin + bytes;
  }
}

}  // namespace

stagecraft::cuda::Refusal stagecraft::cuda::why_no_cudnn() {
  if (std::getenv(kVariable) != nullptr) return {};
  return "the emulator's cuDNN is off; set STAGECRAFT_EMULATED_CUDNN=on";
}

void stagecraft::cuda::prepare_cudnn_library() {}

// The parameters keep the names that NVIDIA's header gives them.
extern "C" {

size_t cudnnGetVersion() { return kVersion; }

const char* cudnnGetErrorString(cudnnStatus_t status) {
  return status == CUDNN_STATUS_SUCCESS ? "CUDNN_STATUS_SUCCESS" : "CUDNN_STATUS_EXECUTION_FAILED";
}

void cudnnGetLastErrorString(char* message, size_t max_size) {
  std::snprintf(message, max_size, "%s asks for this", kVariable);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  count(&Counters::allocations);
  *handle = new cudnnContext{current_device()};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  drain_device();
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* streamId) {
  *streamId = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor(descriptorType);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Descriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void* arrayOfElements) {
  Descriptor::behind(descriptor).set(attributeName, attributeType, elementCount, arrayOfElements);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t* elementCount,
                                       void* arrayOfElements) {
  const std::int64_t given =
      Descriptor::finished(descriptor)
          .get(attributeName, attributeType, requestedElementCount, arrayOfElements);
  if (elementCount != nullptr) *elementCount = given;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Descriptor& draft = Descriptor::behind(descriptor);
  if (draft.kind() == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    draft.graph = std::make_shared<OperationGraph>(graph_of(draft));
    check_shapes(*draft.graph);
  }
  if (draft.kind() == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) run_heuristics(draft);
  if (draft.kind() == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) build_plan(draft);
  draft.finalize();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  require(handle->device == current_device(), "a cuDNN handle is used on another GPU than its own");
  const Descriptor& plan = Descriptor::finished(executionPlan);
  const Descriptor& pack = Descriptor::finished(variantPack);
  const auto bytes = plan.value<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE);
  void* workspace = pack.value<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  require_device_memory(workspace, bytes, "cuDNN's workspace");
  const Operands operands = operands_of(*plan.graph, pack);
  require_separate_outputs(*plan.graph, operands, workspace, bytes);

  if (mode() == Mode::failing) return CUDNN_STATUS_EXECUTION_FAILED;
  const bool wrong = mode() == Mode::wrong ||
                     (mode() == Mode::wrong_on_one_sample && survey_of(*plan.graph).scores[0] == 1);
  count(&Counters::kernel_launches);
  enqueue(handle->stream, "a cuDNN graph", [graph = plan.graph, operands, workspace, bytes, wrong] {
    touch(workspace, bytes, Access::write);
    std::memset(workspace, kPoison, bytes);
    evaluate(*graph, operands, wrong ? 2 : 1);
    count(&Counters::computed);
  });
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
