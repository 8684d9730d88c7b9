find_package(CLI11 REQUIRED)
find_package(tomlplusplus REQUIRED)

stagecraft_library(launch
  bench/command.cpp
  bench/compare.cpp
  bench/environment.cpp
  bench/json.cpp
  bench/peaks.cpp
  bench/plot.cpp
  bench/report.cpp
  bench/results.cpp
  bench/runner.cpp
  bench/sweep.cpp
  bench/workloads.cpp
  compare/command.cpp
  compare/cost_source.cpp
  compare/entry.cpp
  compare/measure.cpp
  compare/options.cpp
  compare/plot.cpp
  compare/records.cpp
  compare/text.cpp
  config_file.cpp
  cost_flags.cpp
  curve_command.cpp
  doctor_command.cpp
  eval_command.cpp
  export_command.cpp
  flag_values.cpp
  flags.cpp
  generate_command.cpp
  kernel_report.cpp
  memory_flags.cpp
  model_flags.cpp
  output_flags.cpp
  plan/command.cpp
  plan/effort.cpp
  plan/frontier.cpp
  plan/subject.cpp
  presets.cpp
  profile.cpp
  progress_bar.cpp
  saved_model_flags.cpp
  schedule_command.cpp
  table_output.cpp
  sizing_command.cpp
  standard_output.cpp
  subcommands.cpp
  text_table.cpp
  tokenize_command.cpp
  train/command.cpp
  train/json.cpp
  train/offload_report.cpp
  train/options.cpp
  train/persistence.cpp
  train/report.cpp
  train/stored_flags.cpp
  train/time_report.cpp
  zero_bubble_command.cpp
)
target_link_libraries(stagecraft_launch
  PUBLIC stagecraft_runtime stagecraft_planner
  PRIVATE CLI11::CLI11 tomlplusplus::tomlplusplus nlohmann_json::nlohmann_json)
# CLI11 is large and runs once.
set_source_files_properties(flags.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_library(stagecraft_main OBJECT main.cpp)
target_link_libraries(stagecraft_main PUBLIC stagecraft_launch)
set_source_files_properties(main.cpp bench/environment.cpp PROPERTIES
                            COMPILE_DEFINITIONS STAGECRAFT_VERSION="${PROJECT_VERSION}")

add_executable(stagecraft)
target_link_libraries(stagecraft PRIVATE stagecraft_main stagecraft_gpu)

if(STAGECRAFT_HAS_CUDA AND STAGECRAFT_TESTS)
  add_executable(stagecraft-emulated)
  target_link_libraries(stagecraft-emulated PRIVATE stagecraft_main stagecraft_emulated_gpu)
endif()
