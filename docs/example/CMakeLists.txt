cmake_minimum_required(VERSION 3.22)
project(late_weights LANGUAGES CXX)

find_package(stagecraft 0.1 REQUIRED)

add_executable(late-weights late_weights.cpp)
target_link_libraries(late-weights PRIVATE stagecraft::scheduler)

# `cmake --build build --target train` makes the table, and trains with it.
set(RANKS 3 CACHE STRING "Ranks to train on")
add_custom_target(train
  COMMAND late-weights ${RANKS} late-weights.csv
  COMMAND mpirun -np ${RANKS} --oversubscribe $<TARGET_FILE:stagecraft::stagecraft> train
          --schedule late-weights.csv --data ${PROJECT_SOURCE_DIR}/late_weights.cpp --seq 16
          --steps 10 --share-gpu --no-save --metrics metrics.jsonl
  USES_TERMINAL VERBATIM)
