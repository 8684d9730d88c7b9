#include "kernels/cuda/attention/cudnn_graph.h"

#include <cudnn_frontend.h>
#include <dlfcn.h>

#include <cmath>
#include <numeric>
#include <stdexcept>
#include <unordered_map>

// The frontend looks its functions up at run time, and finds cuDNN's among those linked. Otherwise
// it would link the driver too, and the program could not start on a machine without a GPU.
void* cudnn_frontend::cudnn_dlhandle = RTLD_DEFAULT;

namespace stagecraft::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;

enum Id : std::uint8_t { kQ = 1, kK, kV, kOut, kStats, kDOut, kDQ, kDK, kDV };

// Adds one pass over one shape to a graph.
class Description {
 public:
  Description(fe::graph::Graph& graph, const AttentionShape& shape) : graph_(graph), shape_(shape) {
    graph.set_io_data_type(fe::DataType_t::BFLOAT16)
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void add_forward() {
    const auto [out, stats] =
        graph_.sdpa(input(kQ), input(kK), input(kV),
                    causal<fe::graph::SDPA_attributes>("forward").set_generate_stats(true));
    output(out, kOut);
    output(stats, kStats);
  }

  void add_backward(bool deterministic) {
    const auto [d_q, d_k, d_v] = graph_.sdpa_backward(
        input(kQ), input(kK), input(kV), input(kOut), input(kDOut), input(kStats),
        causal<fe::graph::SDPA_backward_attributes>("backward")
            .set_deterministic_algorithm(deterministic));
    output(d_q, kDQ);
    output(d_k, kDK);
    output(d_v, kDV);
  }

 private:
  // cuDNN's dimensions are always [sample, head, position, element]. Strides give the layout.
  void lay_out(fe::graph::Tensor_attributes& tensor, Id id) const {
    const std::int64_t heads = shape_.heads();
    const std::int64_t seq = shape_.seq;
    tensor.set_uid(id);
    if (id == kStats) {
      // A slice has one sample or all the heads, so its statistics are dense. They start at a
      // multiple of `seq` values.
      tensor.set_dim({shape_.samples, heads, seq, 1})
          .set_stride({heads * seq, seq, 1, 1})
          .set_data_type(fe::DataType_t::FLOAT)
          .set_alignment(std::gcd(seq * size_of(DType::fp32), 16));
      return;
    }
    const std::int64_t row = id == kOut || id == kDOut ? shape_.out_width : shape_.qkv_width;
    const bool shared = id == kK || id == kV || id == kDK || id == kDV;
    tensor.set_dim({shape_.samples, shared ? shape_.key_heads : heads, seq, shape_.head_size})
        .set_stride({seq * row, shape_.head_size, row, 1});
  }

  Node input(Id id) {
    fe::graph::Tensor_attributes tensor;
    lay_out(tensor, id);
    return graph_.tensor(tensor);
  }

  void output(const Node& node, Id id) const { lay_out(node->set_output(true), id); }

  template <typename Attributes>
  Attributes causal(const char* name) const {
    Attributes attributes;
    attributes.set_name(name)
        .set_attn_scale(static_cast<float>(1 / std::sqrt(static_cast<double>(shape_.head_size))))
        .set_diagonal_alignment(fe::DiagonalAlignment_t::TOP_LEFT)
        .set_diagonal_band_right_bound(0);
    return attributes;
  }

  fe::graph::Graph& graph_;
  AttentionShape shape_;
};

fe::error_t aim_at(fe::graph::Graph& graph, const CudnnCard& card) {
  // Without this the frontend asks a shared CUDA runtime, which the machine may lack.
  graph.set_sm_version(card.sm_version);
  if (card.handle != nullptr) return {};
  const auto properties = std::make_shared<fe::DeviceProperties>();
  graph.set_device_properties(properties);
  return properties->deserialize({card.description.begin(), card.description.end()});
}

fe::error_t plan(fe::graph::Graph& graph, cudnnHandle_t handle, AttentionPass pass) {
  fe::error_t status = graph.validate();
  if (status.is_good()) status = graph.build_operation_graph(handle);
  if (status.is_good()) status = graph.create_execution_plans({fe::HeurMode_t::A});
  if (status.is_good() && pass != AttentionPass::backward) {
    graph.deselect_numeric_notes({fe::NumericalNote_t::NONDETERMINISTIC});
  }
  if (status.is_good()) status = graph.check_support();
  if (status.is_good()) status = graph.build_plans();
  return status;
}

}  // namespace

struct CudnnGraph::Frontend {
  fe::graph::Graph graph;
  std::unordered_map<std::int64_t, void*> pointers;  // by Id
};

CudnnGraph::CudnnGraph(const CudnnCard& card, const AttentionShape& shape, AttentionPass pass)
    : handle_(card.handle), frontend_(std::make_unique<Frontend>()) {
  fe::graph::Graph& graph = frontend_->graph;
  fe::error_t status = aim_at(graph, card);  // first, since each node copies the graph's settings
  if (pass == AttentionPass::forward) {
    Description(graph, shape).add_forward();
  } else {
    Description(graph, shape).add_backward(pass == AttentionPass::deterministic_backward);
  }
  if (status.is_good()) status = plan(graph, handle_, pass);
  if (status.is_good()) status = graph.get_workspace_size(workspace_bytes_);
  if (status.is_bad()) refusal_ = status.get_message();
}

CudnnGraph::~CudnnGraph() = default;

void CudnnGraph::enqueue(const SlicePointers& pointers, void* workspace) {
  const auto& [q, k, v, out, stats, d_out, d_q, d_k, d_v] = pointers;
  std::int64_t id = kQ;
  for (void* pointer : {q, k, v, out, stats, d_out, d_q, d_k, d_v}) {
    if (pointer != nullptr) frontend_->pointers[id] = pointer;
    ++id;
  }
  fe::error_t status = frontend_->graph.execute(handle_, frontend_->pointers, workspace);
  if (status.is_bad())
    throw std::runtime_error("cuDNN's attention failed: " + status.get_message());
}

}  // namespace stagecraft::cuda
