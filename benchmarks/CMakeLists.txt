add_library(kernels_bench_objects OBJECT kernels/cases.cpp kernels/main.cpp kernels/operands.cpp
                                         kernels/runner.cpp)
target_link_libraries(kernels_bench_objects PUBLIC stagecraft_launch stagecraft_kernels)

add_executable(kernels-bench)
target_link_libraries(kernels-bench PRIVATE kernels_bench_objects stagecraft_gpu)
add_test(NAME kernels-bench COMMAND kernels-bench --device cpu --smoke)

if(STAGECRAFT_HAS_CUDA)
  add_executable(kernels-bench-emulated)
  target_link_libraries(kernels-bench-emulated PRIVATE kernels_bench_objects stagecraft_emulated_gpu)
  add_test(NAME kernels-bench-emulated COMMAND kernels-bench-emulated --device cuda --smoke)
  add_test(NAME kernels-bench-emulated-refuses COMMAND kernels-bench-emulated --device cuda)
  set_tests_properties(kernels-bench-emulated-refuses PROPERTIES
                       PASS_REGULAR_EXPRESSION "timings mean nothing")
endif()
