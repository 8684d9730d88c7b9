#include "kernels/cuda/storage/direct_file.h"

#include <fmt/core.h>

#include <cstdlib>
#include <stdexcept>

#include "kernels/cuda/storage/cufile_library.h"

namespace stagecraft::cuda {
namespace {

// The memory is not registered with cuFile, because that would use up as much of the card's BAR1
// window. cuFile instead stages the data through a few registered buffers of its own on the card.
class CuFile final : public DirectFile {
 public:
  CuFile(const CuFileLibrary& library, CUfileHandle_t handle)
      : library_(library), handle_(handle, library.deregister_file) {}

  std::int64_t write(const std::byte* from, std::int64_t bytes, std::int64_t offset) override {
    return checked(library_.write(handle_.get(), from, bytes, offset, 0));
  }

  std::int64_t read(std::byte* to, std::int64_t bytes, std::int64_t offset) override {
    return checked(library_.read(handle_.get(), to, bytes, offset, 0));
  }

  std::uint64_t checksum(const std::byte* data, std::int64_t bytes, Stream& stream,
                         std::byte* scratch) const override {
    return checksum_on_device(data, bytes, stream, scratch);
  }

 private:
  // -1 is the file system's failure, and any other negative result cuFile's own.
  static std::int64_t checked(ssize_t result) {
    if (result >= -1) return result;
    throw std::runtime_error(fmt::format("cuFile reports '{}'; run with --gpudirect off",
                                         CUFILE_ERRSTR(static_cast<int>(result))));
  }

  CuFileLibrary library_;
  std::unique_ptr<void, decltype(CuFileLibrary::deregister_file)> handle_;
};

DirectAccess refusal(const char* step, CUfileError_t status) {
  return {.why_none = fmt::format("cuFile cannot {}: {}", step, cufileop_status_error(status.err))};
}

}  // namespace

DirectAccess open_direct_file(int descriptor) {
  // In compatibility mode cuFile would succeed on any file system, by silently copying through the
  // host.
  setenv("CUFILE_ALLOW_COMPAT_MODE", "false", /*overwrite=*/1);
  setenv("CUFILE_LOGFILE_PATH", "/dev/null",
         /*overwrite=*/0);  // or it logs into the working folder
  const std::optional<CuFileLibrary> library = load_cufile();
  if (!library) return {.why_none = "libcufile.so.0 is not installed"};

  CUfileError_t status = library->open_driver();
  if (status.err != CU_FILE_SUCCESS) return refusal("open its driver", status);
  CUfileDrvProps_t properties{};
  status = library->get_properties(&properties);
  if (status.err != CU_FILE_SUCCESS) return refusal("read its settings", status);
  if ((properties.nvfs.dcontrolflags >> CU_FILE_ALLOW_COMPAT_MODE & 1U) != 0) {
    return {.why_none = "cuFile is set to compatibility mode, which copies through the host"};
  }

  CUfileDescr_t description{.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD, .handle = {.fd = descriptor}};
  CUfileHandle_t handle = nullptr;
  status = library->register_file(&handle, &description);
  if (status.err != CU_FILE_SUCCESS) return refusal("use this file system", status);
  return {.file = std::make_unique<CuFile>(*library, handle)};
}

}  // namespace stagecraft::cuda
