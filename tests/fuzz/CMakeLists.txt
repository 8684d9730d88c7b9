# A project of its own, since it needs Clang and the sanitizers; run.sh builds it.
cmake_minimum_required(VERSION 3.22)
project(stagecraft_fuzzers LANGUAGES CXX)

set(root ${PROJECT_SOURCE_DIR}/../..)
set(CMAKE_CXX_STANDARD 20)
find_package(fmt REQUIRED)
find_package(ICU REQUIRED COMPONENTS uc)
find_package(nlohmann_json REQUIRED)

include_directories(${root})
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined
                    -fno-sanitize-recover=all)
add_link_options(-fsanitize=fuzzer,address,undefined)
link_libraries(fmt::fmt ICU::uc nlohmann_json::nlohmann_json)

add_library(common OBJECT fuzz.cpp ${root}/model/files/json_file.cpp ${root}/model/files/mapped_file.cpp
                          ${root}/model/files/text_file.cpp ${root}/scheduler/files/text.cpp)

# add_fuzzer(NAME PATTERN...) builds NAME.cpp with those of the product's sources.
function(add_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${root}/)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  list(REMOVE_ITEM sources ${root}/scheduler/files/text.cpp)  # already in common
  add_executable(${name} ${name}.cpp ${sources})
  target_link_libraries(${name} PRIVATE common csv xxhash pcre2-8)
endfunction()

add_fuzzer(tables scheduler/costs.cpp scheduler/evaluate.cpp scheduler/table.cpp
                  scheduler/validate.cpp scheduler/files/*.cpp)
add_fuzzer(safetensors model/files/safetensors.cpp)
add_fuzzer(token_files runtime/data/corpus.cpp runtime/data/paths.cpp runtime/data/records.cpp
                       runtime/data/text_*.cpp runtime/data/token_f*.cpp
                       runtime/data/*_format.cpp runtime/data/shards.cpp
                       runtime/data/watched_file.cpp model/tokenizer/*.cpp)
add_fuzzer(manifests model/config.cpp model/files/hugging_face_names.cpp
                     model/files/model_fields.cpp model/files/safetensors.cpp
                     runtime/checkpoint/checkpoint.cpp
                     runtime/checkpoint/manifest.cpp runtime/checkpoint/model_settings.cpp)
# The rest of checkpoint.cpp needs a model and a device, so the linker is to drop it.
target_compile_options(manifests PRIVATE -ffunction-sections -fdata-sections)
target_link_options(manifests PRIVATE LINKER:--gc-sections,-z,start-stop-gc)
