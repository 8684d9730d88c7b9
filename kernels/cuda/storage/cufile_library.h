#pragma once

#include <cufile.h>

#include <optional>

namespace stagecraft::cuda {

struct CuFileLibrary {
  CUfileError_t (*open_driver)();
  decltype(&cuFileDriverGetProperties) get_properties;
  decltype(&cuFileHandleRegister) register_file;
  decltype(&cuFileHandleDeregister) deregister_file;
  decltype(&cuFileWrite) write;
  decltype(&cuFileRead) read;
};

// Loads cuFile, which then stays loaded. Returns nothing if it is not installed.
std::optional<CuFileLibrary> load_cufile();

}  // namespace stagecraft::cuda
