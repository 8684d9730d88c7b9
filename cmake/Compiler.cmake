# Language level, warnings and output folders, shared by every target.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
# Only the kernels gain from -O3, and they ask for it.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE})
endif()

add_library(stagecraft_options INTERFACE)
target_include_directories(stagecraft_options INTERFACE ${PROJECT_SOURCE_DIR})
# Designated initialisers leave optional arguments out on purpose, and sizes meet signed indices
# in every loop, so those two warnings are off.
set(warnings -Wall -Wextra -Wshadow -Wnon-virtual-dtor -Wno-missing-field-initializers
             -Wno-sign-compare)
if(STAGECRAFT_WERROR)
  list(APPEND warnings -Werror)
endif()
target_compile_options(stagecraft_options INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

# Targets that match STAGECRAFT_UNSANITIZED keep the flags of an ordinary build, so that ccache
# already has their objects. Warnings are left to that build, since GCC gives false ones about
# instrumented code.
if(STAGECRAFT_SANITIZE)
  set(name $<TARGET_PROPERTY:NAME>)
  set(sanitize -fsanitize=${STAGECRAFT_SANITIZE} -fno-sanitize-recover=all -O1 -g1 -w)
  add_compile_options("$<$<BOOL:$<FILTER:${name},EXCLUDE,${STAGECRAFT_UNSANITIZED}>>:${sanitize}>")
  add_link_options(-fsanitize=${STAGECRAFT_SANITIZE})
  if(STAGECRAFT_SANITIZE MATCHES undefined)
    # The runtime computes little, and optimising these checks would take most of its build time.
    add_compile_options($<$<STREQUAL:${name},stagecraft_runtime>:-O0>)
  endif()
endif()

# stagecraft_library(NAME SOURCE...) makes the static library stagecraft_NAME.
function(stagecraft_library name)
  add_library(stagecraft_${name} STATIC ${ARGN})
  target_link_libraries(stagecraft_${name} PUBLIC stagecraft_options fmt::fmt)
endfunction()
