stagecraft_library(no_emulator no_emulator.cpp)
if(NOT STAGECRAFT_HAS_CUDA)
  return()
endif()

find_package(Boost REQUIRED CONFIG COMPONENTS context)

# Stands in for the GPU, and for NVIDIA's libraries.
stagecraft_library(emulator state.cpp
                   device/memory.cpp device/streams.cpp
                   kernel/block.cpp kernel/instrumentation.cpp kernel/launch.cpp
                   kernel/shared_memory.cpp kernel/warpgroup.cpp
                   libraries/cublaslt.cpp libraries/cuda_runtime.cpp libraries/mesh.cpp
                   libraries/nccl.cpp libraries/product.cpp libraries/transfer.cpp)
if(CUFILE_INCLUDE_DIR)
  target_sources(stagecraft_emulator PRIVATE libraries/cufile.cpp)
  set_source_files_properties(libraries/cufile.cpp PROPERTIES
                              COMPILE_OPTIONS "-isystem;${CUFILE_INCLUDE_DIR}")
endif()
set_source_files_properties(kernel/warpgroup.cpp libraries/product.cpp PROPERTIES COMPILE_OPTIONS -O3)
target_link_libraries(stagecraft_emulator PUBLIC nvidia_headers
                      PRIVATE Boost::context Threads::Threads ${CMAKE_DL_LIBS})

# Builds a target's .cu files for the emulator. The sanitizers only plant calls at every memory
# access; kernel/instrumentation.cpp answers them, in place of the sanitizers' own libraries.
function(emulate_kernels target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  set(options -O2 -fsanitize=thread,alignment -fno-strict-aliasing -Wno-unknown-pragmas
              -include tests/emulator/intrinsics.h)
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "${options}")
  target_include_directories(${target} BEFORE PRIVATE ${PROJECT_SOURCE_DIR}/tests/emulator/shadow)
endfunction()

get_target_property(kernel_sources stagecraft_cuda KERNEL_SOURCES)
stagecraft_library(cuda_emulated ${kernel_sources} $<TARGET_OBJECTS:stagecraft_cuda_host>)
target_link_libraries(stagecraft_cuda_emulated PUBLIC stagecraft_cuda_host stagecraft_emulator)
emulate_kernels(stagecraft_cuda_emulated)
if(TARGET stagecraft_cudnn)
  target_sources(stagecraft_cuda_emulated PRIVATE $<TARGET_OBJECTS:stagecraft_cudnn>
                 libraries/cudnn.cpp libraries/cudnn_descriptor.cpp libraries/operation_graph.cpp)
  set_source_files_properties(libraries/operation_graph.cpp PROPERTIES COMPILE_OPTIONS -O3)
  # The frontend looks cuDNN's functions up at run time.
  target_link_options(stagecraft_cuda_emulated INTERFACE "LINKER:--export-dynamic-symbol=cudnn*")
else()
  target_sources(stagecraft_cuda_emulated PRIVATE
                 ${PROJECT_SOURCE_DIR}/kernels/cuda/attention/cudnn_stub.cpp)
endif()

add_library(stagecraft_emulated_gpu INTERFACE)
target_link_libraries(stagecraft_emulated_gpu INTERFACE stagecraft_nccl stagecraft_cuda_emulated)

stagecraft_tests(emulator SOURCES cublaslt_test.cpp kernel_test.cu nccl_test.cpp stream_test.cpp
                                  warpgroup_test.cu
                 LIBRARIES stagecraft_cuda_emulated)
emulate_kernels(emulator_test_objects)
if(TARGET stagecraft_cudnn)
  target_sources(emulator_test_objects PRIVATE cudnn_test.cpp)
endif()
