#include <algorithm>
#include <stdexcept>

#include "model/files/hugging_face.h"

namespace stagecraft {
namespace {

struct Part {
  std::string name;
  std::int64_t rows;
};

std::vector<Part> llama_parts(const ModelConfig& config, const Parameter& parameter) {
  const std::string& name = parameter.name;
  if (name == "wte.weight") return {{"model.embed_tokens.weight", parameter.rows}};
  if (name == "ln_f.weight") return {{"model.norm.weight", 1}};
  if (name == "lm_head.weight") return {{name, parameter.rows}};

  const std::size_t dot = name.find('.', 2);  // after "h.12"
  const std::string own = name.substr(dot + 1);
  const auto part = [&](const char* module, std::int64_t rows) {
    return Part{"model.layers" + name.substr(1, dot) + module + ".weight", rows};
  };
  if (own == "ln_1.weight") return {part("input_layernorm", 1)};
  if (own == "ln_2.weight") return {part("post_attention_layernorm", 1)};
  if (own == "attn.c_proj.weight") return {part("self_attn.o_proj", config.hidden)};
  if (own == "mlp.c_proj.weight") return {part("mlp.down_proj", config.hidden)};
  if (own == "mlp.c_fc.weight") {
    return {part("mlp.gate_proj", config.mlp_width), part("mlp.up_proj", config.mlp_width)};
  }
  if (own == "attn.c_attn.weight") {
    return {part("self_attn.q_proj", config.query_width()),
            part("self_attn.k_proj", config.key_width()),
            part("self_attn.v_proj", config.key_width())};
  }
  throw std::logic_error("a Llama model has no parameter " + name);
}

}  // namespace

std::vector<FolderTensor> folder_tensors(const ModelConfig& config, const Parameter& parameter) {
  const std::string prefix = parameter.name == "lm_head.weight" ? "" : "transformer.";
  const std::vector<Part> parts =
      config.is_llama() ? llama_parts(config, parameter)
                        : std::vector<Part>{{prefix + parameter.name, parameter.rows}};
  const bool transposed =
      !config.is_llama() && parameter.is_matrix && parameter.name.starts_with("h.");
  std::vector<FolderTensor> tensors;
  std::int64_t first = 0;
  for (const auto& [name, rows] : parts) {
    std::vector<std::int64_t> shape = {parameter.cols};
    if (parameter.is_matrix) shape.insert(transposed ? shape.end() : shape.begin(), rows);
    tensors.push_back({name, shape, first, rows * parameter.cols, transposed});
    first += rows * parameter.cols;
  }
  return tensors;
}

void transpose(const float* from, std::int64_t rows, std::int64_t cols, float* to) {
  constexpr std::int64_t kBand = 16;  // rows, which fill a cache line of the result
  for (std::int64_t top = 0; top < rows; top += kBand) {
    const std::int64_t bottom = std::min(top + kBand, rows);
    for (std::int64_t col = 0; col < cols; ++col) {
      for (std::int64_t row = top; row < bottom; ++row)
        to[col * rows + row] = from[row * cols + col];
    }
  }
}

}  // namespace stagecraft
