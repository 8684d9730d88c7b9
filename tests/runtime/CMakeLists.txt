stagecraft_tests(runtime
  SOURCES batch_size_test.cpp routes_test.cpp data_test.cpp disk_test.cpp faults_test.cpp
          launch_order_test.cpp layout_test.cpp manifest_test.cpp placement_test.cpp text_test.cpp
          keeping_test.cpp run_plan_test.cpp token_files_test.cpp
  LIBRARIES stagecraft_runtime stagecraft_random_table stagecraft_test_support
  ON_DEVICES)

add_subdirectory(pipeline)
add_subdirectory(profile)
