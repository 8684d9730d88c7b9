#pragma once

#include <cstdlib>

namespace stagecraft::emulator {

// While this lives, the emulator has cuDNN if the build does. It means nothing to a real GPU.
class CudnnSwitch {
 public:
  CudnnSwitch() { set("on"); }
  ~CudnnSwitch() { unsetenv(kVariable); }
  CudnnSwitch(const CudnnSwitch&) = delete;
  CudnnSwitch& operator=(const CudnnSwitch&) = delete;

  // "on", or a flaw that docs/emulator.md lists.
  void set(const char* mode) { setenv(kVariable, mode, /*overwrite=*/1); }

 private:
  static constexpr const char* kVariable = "STAGECRAFT_EMULATED_CUDNN";
};

}  // namespace stagecraft::emulator
