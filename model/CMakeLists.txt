stagecraft_library(model
  config.cpp
  files/generation_config.cpp
  files/hugging_face_config.cpp
  files/hugging_face_names.cpp
  files/hugging_face_weights.cpp
  files/json_file.cpp
  files/mapped_file.cpp
  files/model_fields.cpp
  files/safetensors.cpp
  files/text_file.cpp
  layers/attention.cpp
  layers/embedding.cpp
  layers/half_block.cpp
  layers/head.cpp
  layers/layer.cpp
  layers/mlp.cpp
  layers/normed_layer.cpp
  model.cpp
  parameters.cpp
  split.cpp
  weights.cpp
)
target_link_libraries(stagecraft_model
  PUBLIC stagecraft_kernels
  PRIVATE stagecraft_scheduler ICU::uc nlohmann_json::nlohmann_json)

add_subdirectory(tokenizer)
