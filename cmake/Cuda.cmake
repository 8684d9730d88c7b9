# Finds the CUDA toolkit, NCCL, cuDNN and cuFile, and sets STAGECRAFT_HAS_CUDA and STAGECRAFT_HAS_CUDNN.
#
# Each may come from the toolkit, from a module (CUDA_HOME, NCCL_HOME, CUDNN_HOME, or a *_ROOT or
# CMAKE_PREFIX_PATH setting), or from NVIDIA's wheels in the site-packages of the python3 on PATH.
# Targets: nvidia_headers, which links nothing, and nvidia_cublaslt, nvidia_nccl and nvidia_cudnn.

set(STAGECRAFT_HAS_CUDA OFF)
set(STAGECRAFT_HAS_CUDNN OFF)

string(TOUPPER "${STAGECRAFT_CUDA}" cuda_wanted)
if(NOT cuda_wanted MATCHES "^(AUTO|ON|OFF)$")
  message(FATAL_ERROR "STAGECRAFT_CUDA is '${STAGECRAFT_CUDA}'; set it to AUTO, ON or OFF")
elseif(cuda_wanted STREQUAL "OFF")
  return()
endif()

macro(go_without_cuda reason)
  if(cuda_wanted STREQUAL "ON")
    message(FATAL_ERROR "STAGECRAFT_CUDA is ON, but ${reason}")
  endif()
  message(STATUS "Building without CUDA: ${reason}")
  return()
endmacro()

execute_process(
  COMMAND python3 -c "import sys; print(*filter(None, sys.path), sep=';', end='')"
  OUTPUT_VARIABLE STAGECRAFT_SITE_PACKAGES ERROR_QUIET)
list(PREPEND STAGECRAFT_SITE_PACKAGES ${PROJECT_SOURCE_DIR}/.cache/wheels)  # install-cuda.sh
set(wheels)
foreach(site IN LISTS STAGECRAFT_SITE_PACKAGES)
  file(GLOB folders ${site}/nvidia/*)
  list(APPEND wheels ${folders})
endforeach()

find_program(CMAKE_CUDA_COMPILER nvcc
             HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
             PATHS /usr/local/cuda ${wheels} PATH_SUFFIXES bin)
if(NOT CMAKE_CUDA_COMPILER)
  go_without_cuda("nvcc was not found; put it on PATH, or set CUDA_HOME")
endif()

execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
string(REGEX MATCH "release ([0-9.]+)" nvcc_banner "${nvcc_banner}")
set(cuda_version "${CMAKE_MATCH_1}")
if(cuda_version VERSION_LESS 12.4)
  go_without_cuda("${CMAKE_CUDA_COMPILER} is version '${cuda_version}'; install 12.4 or later")
endif()

if(NOT CMAKE_CUDA_HOST_COMPILER)
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
endif()
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} -ccbin ${CMAKE_CUDA_HOST_COMPILER} -E -x cu /dev/null
                RESULT_VARIABLE refused OUTPUT_QUIET ERROR_VARIABLE complaint)
if(refused)
  go_without_cuda("nvcc refuses ${CMAKE_CUDA_HOST_COMPILER}; choose another with CXX:\n${complaint}")
endif()

file(REAL_PATH ${CMAKE_CUDA_COMPILER} nvcc_path)
cmake_path(GET nvcc_path PARENT_PATH toolkit)
cmake_path(GET toolkit PARENT_PATH toolkit)
string(REGEX MATCH "^[0-9]+" cuda_major ${cuda_version})

# Makes the target nvidia_NAME from a header and the first of some libraries, if both are found.
# Wheels carry only the versioned file name.
function(find_nvidia_library name header)
  string(TOUPPER ${name} prefix)
  set(places HINTS ${${prefix}_ROOT} ENV ${prefix}_ROOT ENV ${prefix}_HOME ${toolkit}
             PATHS ${wheels})
  find_path(${prefix}_INCLUDE_DIR ${header} ${places} PATH_SUFFIXES include)
  find_library(${prefix}_LIBRARY NAMES ${ARGN} NAMES_PER_DIR ${places} PATH_SUFFIXES lib64 lib)
  if(${prefix}_INCLUDE_DIR AND ${prefix}_LIBRARY)
    add_library(nvidia_${name} UNKNOWN IMPORTED)
    set_target_properties(nvidia_${name} PROPERTIES IMPORTED_LOCATION ${${prefix}_LIBRARY})
    target_include_directories(nvidia_headers SYSTEM INTERFACE ${${prefix}_INCLUDE_DIR})
  endif()
endfunction()

add_library(nvidia_headers INTERFACE)
find_nvidia_library(cublaslt cublasLt.h libcublasLt.so.${cuda_major})
find_nvidia_library(nccl nccl.h libnccl.so.2)
find_nvidia_library(cudnn cudnn_graph.h libcudnn.so.9)  # a header that version 8 lacks
# The frontend's wheel puts its headers in site-packages/include.
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h
          HINTS ${CUDNN_FRONTEND_ROOT} ENV CUDNN_FRONTEND_ROOT
          PATHS ${STAGECRAFT_SITE_PACKAGES} PATH_SUFFIXES include)
find_path(CUFILE_INCLUDE_DIR cufile.h HINTS ${CUFILE_ROOT} ENV CUFILE_ROOT ${toolkit}
          PATHS ${wheels} PATH_SUFFIXES include)

# launch/configure.sh installs the wheels in this file, and configures again.
set(missing_wheels ${PROJECT_BINARY_DIR}/missing-wheels.txt)
file(WRITE ${missing_wheels} "")
foreach(library nccl cudnn)
  if(NOT TARGET nvidia_${library})
    file(APPEND ${missing_wheels} "nvidia-${library}-cu${cuda_major}\n")
  endif()
endforeach()
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  file(APPEND ${missing_wheels} "nvidia-cudnn-frontend\n")
endif()
if(NOT CUFILE_INCLUDE_DIR AND cuda_major EQUAL 12)
  file(APPEND ${missing_wheels} "nvidia-cufile-cu12\n")
elseif(NOT CUFILE_INCLUDE_DIR)
  file(APPEND ${missing_wheels} "nvidia-cufile\n")
endif()

if(NOT TARGET nvidia_cublaslt)
  go_without_cuda("cuBLASLt ${cuda_major} was not found; install it, or set CUBLASLT_ROOT")
elseif(NOT TARGET nvidia_nccl)
  go_without_cuda("NCCL was not found; install libnccl-dev or the wheel \
nvidia-nccl-cu${cuda_major}, or set NCCL_ROOT")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)  # the latter with PTX, for newer cards
endif()
enable_language(CUDA)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})

# CMake before 3.25.2 cannot ask nvcc for C++20 by itself.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(STAGECRAFT_NVCC_OPTIONS --expt-relaxed-constexpr -lineinfo -Xptxas=--warn-on-spills)
if(STAGECRAFT_WERROR)
  list(APPEND STAGECRAFT_NVCC_OPTIONS -Werror=all-warnings -Xptxas=--warning-as-error)
endif()

set(STAGECRAFT_HAS_CUDA ON)
if(TARGET nvidia_cudnn)
  set(STAGECRAFT_HAS_CUDNN ON)
endif()
message(STATUS "CUDA ${cuda_version} with ${NCCL_LIBRARY}; cuDNN: ${STAGECRAFT_HAS_CUDNN}")
