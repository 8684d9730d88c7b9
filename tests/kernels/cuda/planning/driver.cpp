// Stands in for libcuda.so.1 while cuDNN builds plans. It accepts the kernels that cuDNN has
// compiled, and has no device to run them on.

#include <cuda.h>

namespace {

template <typename Handle>
CUresult give_any(Handle* handle) {
  static char target;
  *handle = reinterpret_cast<Handle>(&target);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuLibraryLoadData(CUlibrary* library, const void*, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  return give_any(library);
}
CUresult cuLibraryGetKernel(CUkernel* pKernel, CUlibrary, const char*) { return give_any(pKernel); }
CUresult cuKernelGetFunction(CUfunction* pFunc, CUkernel) { return give_any(pFunc); }
CUresult cuLibraryUnload(CUlibrary) { return CUDA_SUCCESS; }
CUresult cuKernelSetAttribute(CUfunction_attribute, int, CUkernel, CUdevice) {
  return CUDA_SUCCESS;
}
CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute, int) { return CUDA_SUCCESS; }

}  // extern "C"
