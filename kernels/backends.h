#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/device.h"

// The entry points of the two back ends. The CUDA functions come from whichever library a program
// links: the real back end, the same sources on the emulator, or a stub that finds no GPU.
namespace stagecraft {

std::unique_ptr<Device> open_cpu_device(int threads);

struct Gpu {
  std::string name;
  std::string uuid;
  std::string pci_bus_id;  // such as "0000:1b:00.0"
};

struct GpuSurvey {
  std::vector<Gpu> gpus;  // by device index
  std::string why_none;   // why `gpus` is empty, if it is
};

// Sets what CUDA reads from the environment, so call it before any other thread starts.
void prepare_cuda_environment();
GpuSurvey survey_gpus();
std::unique_ptr<Device> open_cuda_device(int index);

}  // namespace stagecraft
