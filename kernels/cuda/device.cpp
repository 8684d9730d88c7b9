#include "kernels/cuda/device.h"

#include <cublasLt.h>
#include <dlfcn.h>
#include <fmt/core.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCudaRt.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <thread>

#include "kernels/backends.h"
#include "kernels/cuda/check.h"
#include "kernels/cuda/ops.h"
#include "kernels/cuda/storage/direct_file.h"

namespace stagecraft::cuda {
namespace {

constexpr int kOldestArchitecture = 8;  // bf16 tensor cores and cp.async came with sm_80

template <auto destroy>
struct Destroyer {
  void operator()(auto* handle) const { destroy(handle); }
};

class GpuEvent final : public Event {
 public:
  explicit GpuEvent(Timing timing) {
    cudaEvent_t event = nullptr;
    const unsigned flags = timing == Timing::on ? cudaEventDefault : cudaEventDisableTiming;
    check(cudaEventCreateWithFlags(&event, flags), "creating an event");
    handle_.reset(event);
  }

  static cudaEvent_t handle_of(const Event& event) {
    return dynamic_cast<const GpuEvent&>(event).handle_.get();
  }

  bool done() const override {
    const cudaError_t status = cudaEventQuery(handle_.get());
    if (status == cudaErrorNotReady) return false;
    check(status, "running the work before an event");
    return true;
  }

  // This polls because cudaEventSynchronize spins, unless the event has cudaEventBlockingSync,
  // which makes it slower to record.
  void synchronize() const override {
    while (!done()) std::this_thread::sleep_for(std::chrono::microseconds(50));
  }

  double seconds_since(const Event& earlier) const override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, handle_of(earlier), handle_.get()),
          "timing two events");
    return milliseconds * 1e-3;
  }

 private:
  std::unique_ptr<CUevent_st, Destroyer<cudaEventDestroy>> handle_;
};

cudaMemcpyKind kind_of(Copy direction) {
  return direction == Copy::host_to_device   ? cudaMemcpyHostToDevice
         : direction == Copy::device_to_host ? cudaMemcpyDeviceToHost
                                             : cudaMemcpyDeviceToDevice;
}

class GpuStream final : public Stream {
 public:
  GpuStream(const std::string& name, Priority priority) {
    int lowest = 0;
    int highest = 0;
    check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "reading stream priorities");
    cudaStream_t stream = nullptr;
    // A blocking stream would join the null stream, and through it every other.
    check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                       priority == Priority::high ? highest : lowest),
          "creating a stream");
    handle_.reset(stream);
    nvtxNameCudaStreamA(stream, name.c_str());
  }

  cudaStream_t handle() const { return handle_.get(); }

  void record(Event& event) override {
    check(cudaEventRecord(GpuEvent::handle_of(event), handle()), "recording an event");
  }

  void wait(const Event& event) override {
    check(cudaStreamWaitEvent(handle(), GpuEvent::handle_of(event)), "waiting for an event");
  }

  void copy(void* to, const void* from, std::int64_t bytes, Copy direction) override {
    check(cudaMemcpyAsync(to, from, bytes, kind_of(direction), handle()), "copying memory");
  }

  void zero(void* data, std::int64_t bytes) override {
    check(cudaMemsetAsync(data, 0, bytes, handle()), "zeroing memory");
  }

  void synchronize() override { check(cudaStreamSynchronize(handle()), "running a stream's work"); }

 private:
  std::unique_ptr<CUstream_st, Destroyer<cudaStreamDestroy>> handle_;
};

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading a GPU's properties");
  return properties;
}

std::vector<std::string> library_versions() {
  const auto cuda = [](int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); };
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "reading the driver's version");
  std::vector<std::string> versions = {
      fmt::format("CUDA {} on a driver for {}", cuda(CUDART_VERSION), cuda(driver))};
  const auto add = [&](const char* name, std::size_t code) {
    versions.push_back(
        fmt::format("{} {}.{}.{}", name, code / 10000, code / 100 % 100, code % 100));
  };
  add("cuBLASLt", cublasLtGetVersion());
  // Only some builds link cuDNN.
  if (void* version = dlsym(RTLD_DEFAULT, "cudnnGetVersion")) {
    add("cuDNN", reinterpret_cast<std::size_t (*)()>(version)());
  }
  return versions;
}

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int index) : index_(index) {
    const cudaDeviceProp properties = properties_of(index);
    if (properties.major < kOldestArchitecture) {
      throw std::runtime_error(fmt::format(
          "GPU {} ({}) has compute capability {}.{}, and the kernels need {}.0; use an "
          "A100 or a newer card, or --device cpu",
          index, properties.name, properties.major, properties.minor, kOldestArchitecture));
    }
    info_ = {.kind = DeviceKind::cuda,
             .name = properties.name,
             .memory_bytes = static_cast<std::int64_t>(properties.totalGlobalMem),
             .libraries = library_versions()};
    info_.emulated = info_.name.starts_with("Emulated");
    attach_thread();
  }

  const DeviceInfo& info() const override { return info_; }

  std::int64_t free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "reading the free memory");
    return static_cast<std::int64_t>(free);
  }

  Buffer allocate(std::int64_t bytes, Memory memory) override {
    const auto length = static_cast<std::size_t>(std::max<std::int64_t>(bytes, 1));
    const bool pinned = memory == Memory::pinned_host;
    void* data = nullptr;
    const cudaError_t status =
        pinned ? cudaHostAlloc(&data, length, cudaHostAllocDefault) : cudaMalloc(&data, length);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw std::runtime_error(
          pinned ? fmt::format("the host cannot pin {} bytes", bytes)
                 : fmt::format("GPU {} cannot allocate {} bytes, with {} of its {} free", index_,
                               bytes, free_bytes(), info_.memory_bytes));
    }
    check(status, "allocating memory");
    return {static_cast<std::byte*>(data), pinned ? cudaFreeHost : cudaFree};
  }

  std::unique_ptr<Stream> make_stream(const std::string& name, Priority priority) override {
    return std::make_unique<GpuStream>(name, priority);
  }

  std::unique_ptr<Event> make_event(Timing timing) override {
    return std::make_unique<GpuEvent>(timing);
  }

  std::unique_ptr<Ops> make_ops(Stream& stream, const OpsOptions& options) override {
    return make_cuda_ops(*this, stream, options);
  }

  DirectAccess open_direct(int descriptor) override { return open_direct_file(descriptor); }

  void attach_thread() override { check(cudaSetDevice(index_), "selecting a GPU"); }
  void push_range(const char* name) override { nvtxRangePushA(name); }
  void pop_range() override { nvtxRangePop(); }

 private:
  int index_;
  DeviceInfo info_;
};

// Formats the UUID as nvidia-smi does.
std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

std::string explain_no_gpu(cudaError_t status) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0 || status == cudaErrorStubLibrary) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}.{}, and this build needs CUDA {}",
                       driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  if (status != cudaErrorNoDevice) {
    return fmt::format("CUDA cannot start: {}", cudaGetErrorString(status));
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible ? fmt::format("CUDA finds no GPU with CUDA_VISIBLE_DEVICES='{}'", visible)
                 : "CUDA finds no GPU";
}

}  // namespace

int attribute_of_card(cudaDeviceAttr attribute) {
  int device = 0;
  check(cudaGetDevice(&device), "cudaGetDevice");
  int value = 0;
  check(cudaDeviceGetAttribute(&value, attribute, device), "cudaDeviceGetAttribute");
  return value;
}

cudaStream_t native(Stream& stream) { return dynamic_cast<GpuStream&>(stream).handle(); }

}  // namespace stagecraft::cuda

namespace stagecraft {

void prepare_cuda_environment() {
  // Lazy loading of a kernel may wait for the GPU to go idle, which never happens while a receive
  // is posted.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*overwrite=*/0);
  // Streams that share a hardware queue cannot overlap.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  // From version 9.25, cuDNN's deterministic backward pass on Hopper can do without storing the
  // scores. It does so only where they would take more than this.
  setenv("CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT", std::to_string(OpsOptions{}.score_bytes).c_str(),
         /*overwrite=*/0);
}

GpuSurvey survey_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess) return {.why_none = cuda::explain_no_gpu(status)};
  GpuSurvey survey;
  for (int index = 0; index < count; ++index) {
    const cudaDeviceProp properties = cuda::properties_of(index);
    survey.gpus.push_back({properties.name, cuda::uuid_text(properties.uuid),
                           fmt::format("{:04x}:{:02x}:{:02x}.0", properties.pciDomainID,
                                       properties.pciBusID, properties.pciDeviceID)});
  }
  return survey;
}

std::unique_ptr<Device> open_cuda_device(int index) {
  return std::make_unique<cuda::GpuDevice>(index);
}

}  // namespace stagecraft
