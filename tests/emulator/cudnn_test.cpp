// The stand-in for cuDNN follows a graph's strides, and refuses what the library's contract rules
// out.

#include <cudnn.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "tests/emulator/cudnn_switch.h"
#include "tests/emulator/fixture.h"

namespace stagecraft::emulator {
namespace {

using Descriptor = cudnnBackendDescriptor_t;
using Numbers = std::vector<std::int64_t>;
using testing::ElementsAre;

struct Layout {
  Numbers dims{2, 2};
  Numbers strides{2, 1};
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  bool by_value = false;
};

// A graph of one operation, c = a b.
class CudnnBackend : public EmulatorTest {
 protected:
  CudnnBackend() {
    cudnnCreate(&handle_);
    cudnnSetStream(handle_, cuda::native(*stream_));
  }

  ~CudnnBackend() override {
    for (Descriptor descriptor : descriptors_) cudnnBackendDestroyDescriptor(descriptor);
    cudnnDestroy(handle_);
  }

  Descriptor create(cudnnBackendDescriptorType_t kind) {
    cudnnBackendCreateDescriptor(kind, &descriptors_.emplace_back());
    return descriptors_.back();
  }

  template <typename T>
  static void set(Descriptor descriptor, cudnnBackendAttributeName_t name,
                  cudnnBackendAttributeType_t type, const std::vector<T>& values) {
    cudnnBackendSetAttribute(descriptor, name, type, values.size(), values.data());
  }

  // A finalized descriptor whose attributes are other descriptors.
  Descriptor compose(cudnnBackendDescriptorType_t kind,
                     const std::vector<std::pair<cudnnBackendAttributeName_t, Descriptor>>& parts) {
    Descriptor whole = create(kind);
    for (const auto& [name, part] : parts) {
      set<Descriptor>(whole, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, {part});
    }
    cudnnBackendFinalize(whole);
    return whole;
  }

  Descriptor tensor(std::int64_t uid, const Layout& layout) {
    Descriptor tensor = create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    set(tensor, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, Numbers{uid});
    set(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, layout.dims);
    set(tensor, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, layout.strides);
    set(tensor, CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, Numbers{8});
    set(tensor, CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, std::vector{layout.type});
    set<char>(tensor, CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, {layout.by_value});
    cudnnBackendFinalize(tensor);
    return tensor;
  }

  Descriptor plan() {
    Descriptor product = compose(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                                 {{CUDNN_ATTR_OPERATION_MATMUL_ADESC, tensor(1, layouts_[0])},
                                  {CUDNN_ATTR_OPERATION_MATMUL_BDESC, tensor(2, layouts_[1])},
                                  {CUDNN_ATTR_OPERATION_MATMUL_CDESC, tensor(3, layouts_[2])}});
    Descriptor graph = compose(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                               {{CUDNN_ATTR_OPERATIONGRAPH_OPS, product}});
    Descriptor heuristics = compose(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                    {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph}});
    Descriptor config = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                             CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, nullptr, &config);
    return compose(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                   {{CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config}});
  }

  void enqueue() {
    Descriptor pack = create(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, uids_);
    set(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers_);
    set<void*>(pack, CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, {workspace_});
    cudnnBackendFinalize(pack);
    cudnnBackendExecute(handle_, plan(), pack);
  }

  std::vector<float> multiply() {
    enqueue();
    return download(c_, 4);
  }

  CudnnSwitch cudnn_;
  Buffer a_ = upload({1, 2, 3, 4, 5, 6, 7, 8});
  Buffer b_ = upload({1, 10, 0, 1});
  Buffer c_ = upload({0, 0, 0, 0});
  Buffer spare_ = upload(std::vector<float>(64));
  std::vector<Layout> layouts_{3};
  Numbers uids_{1, 2, 3};
  std::vector<void*> pointers_{a_.get(), b_.get(), c_.get()};
  void* workspace_ = spare_.get();
  cudnnHandle_t handle_ = nullptr;
  std::vector<Descriptor> descriptors_;
};

TEST_F(CudnnBackend, MultipliesByTheStrides) {
  EXPECT_THAT(multiply(), ElementsAre(1, 12, 3, 34));
  layouts_[0].strides = {1, 4};
  EXPECT_THAT(multiply(), ElementsAre(1, 15, 2, 26));
}

TEST_F(CudnnBackend, NeighbouringHeadsShareAnOperand) {
  layouts_ = {{{4, 1, 1}, {1, 1, 1}}, {{2, 1, 1}, {1, 1, 1}}, {{4, 1, 1}, {1, 1, 1}}};
  EXPECT_THAT(multiply(), ElementsAre(1, 2, 30, 40));
}

TEST_F(CudnnBackend, LeavesNanInItsWorkspace) {
  enqueue();
  EXPECT_THAT(download(spare_, 64), testing::Each(testing::IsNan()));
}

TEST_F(CudnnBackend, ChecksDescriptors) {
  Descriptor draft = create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  const auto graph_of = [&](Descriptor op) {
    compose(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, {{CUDNN_ATTR_OPERATIONGRAPH_OPS, op}});
  };
  EXPECT_DEATH(graph_of(nullptr), "null descriptor");
  EXPECT_DEATH(graph_of(draft), "used before it is finalized");
  EXPECT_DEATH(graph_of(compose(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR, {})), "not been set");
  EXPECT_DEATH(set<int>(draft, CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT32, {1}),
               "has type 3, not 23");
  EXPECT_DEATH(set(draft, CUDNN_ATTR_TENSOR_VECTOR_COUNT, CUDNN_TYPE_INT64, Numbers{4}),
               "is not emulated");
  EXPECT_DEATH(set(tensor(1, {}), CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, Numbers{2}),
               "set on a finalized descriptor");
}

TEST_F(CudnnBackend, ChecksShapesAndTypes) {
  layouts_[0] = {.dims = {2, 3}};
  EXPECT_DEATH(plan(), "cannot make .1, 1, 2, 2. from .1, 1, 2, 3. and .1, 1, 2, 2.");
  layouts_[0] = {.dims = {1, 1, 1, 2, 2}};
  EXPECT_DEATH(plan(), "5 dimensions");
  layouts_[0] = {.type = CUDNN_DATA_HALF};
  EXPECT_DEATH(plan(), "type 2 is not emulated");
}

TEST_F(CudnnBackend, ChecksPointers) {
  pointers_[0] = a_.get() + 4;
  EXPECT_DEATH(enqueue(), "tensor 1 is not aligned to the 8 bytes");
  pointers_[0] = a_.get() + 24;
  EXPECT_DEATH(enqueue(), "out of bounds");
  pointers_[0] = this;
  EXPECT_DEATH(enqueue(), "a tensor of cuDNN's at .* is not device memory");
  pointers_[0] = a_.get();
  layouts_[0].by_value = true;
  EXPECT_DEATH(enqueue(), "belongs on the host");
  uids_[0] = 4;
  EXPECT_DEATH(enqueue(), "no pointer for tensor 1");
}

TEST_F(CudnnBackend, ChecksTheWorkspace) {
  workspace_ = spare_.get() + 16;
  EXPECT_DEATH(enqueue(), "out of bounds");
  workspace_ = pointers_[0] = spare_.get();
  EXPECT_DEATH(enqueue(), "overlaps");
}

TEST_F(CudnnBackend, AnOutputMayInterleaveWithAnInputButNotOverlapIt) {
  layouts_[0].strides = layouts_[2].strides = {4, 1};
  pointers_[2] = a_.get() + 8;
  enqueue();
  EXPECT_THAT(download(a_, 8), ElementsAre(1, 2, 1, 12, 5, 6, 5, 56));
  layouts_[2].strides = {2, 1};
  EXPECT_DEATH(enqueue(), "overlaps");
  pointers_[2] = c_.get();
  layouts_[2].strides = {1, 1};
  EXPECT_DEATH(enqueue(), "overlaps");
}

TEST_F(CudnnBackend, RunsOnItsHandlesStreamAndGpu) {
  const std::unique_ptr<Stream> other = device_->make_stream("second", Priority::normal);
  const auto race = [&](const Buffer& to, const Buffer& from) {
    enqueue();
    other->copy(to.get(), from.get(), 4, Copy::device_to_device);
    other->synchronize();
    stream_->synchronize();
  };
  const Buffer apart = upload({0});
  EXPECT_DEATH(race(a_, apart), "race between streams");
  EXPECT_DEATH(race(apart, c_), "race between streams");
  EXPECT_DEATH(race(apart, spare_), "race between streams");
  EXPECT_DEATH((cudaSetDevice(1), enqueue()), "handle is used on another GPU");
  cudnnSetStream(handle_, nullptr);
  EXPECT_DEATH(enqueue(), "default stream");
}

TEST_F(CudnnBackend, RefusesAnUnknownSetting) {
  cudnn_.set("1");
  EXPECT_DEATH(plan(), "STAGECRAFT_EMULATED_CUDNN is '1'; set it to one of on, wrong");
}

}  // namespace
}  // namespace stagecraft::emulator
