find_package(PkgConfig REQUIRED)
pkg_check_modules(CBC REQUIRED IMPORTED_TARGET cbc)

stagecraft_library(planner
  bounds.cpp
  cache.cpp
  checker.cpp
  milp.cpp
  planner.cpp
  problem.cpp
  milp/cbc.cpp
  milp/formulation.cpp
  milp/formulation_memory.cpp
  milp/linear_model.cpp
  search/edits.cpp
  search/exact_annealer.cpp
  search/greedy.cpp
  search/row_memory.cpp
  search/search.cpp
  search/soft_paths.cpp
  search/starts.cpp
  search/sweeper.cpp)
target_link_libraries(stagecraft_planner
  PUBLIC stagecraft_scheduler
  PRIVATE PkgConfig::CBC nlohmann_json::nlohmann_json)
