// A family that is only a row of traits goes through every file that describes a model. Its
// gradients are checked in tests/runtime/pipeline/gradient_test.cpp.

#include <gmock/gmock.h>

#include <span>

#include "model/files/hugging_face.h"
#include "model/files/json_file.h"
#include "model/files/model_fields.h"
#include "model/files/safetensors.h"
#include "tests/support/families.h"
#include "tests/support/files.h"
#include "tests/support/refusal.h"
#include "tests/support/temp_directory.h"

namespace stagecraft::test {
namespace {

using Json = nlohmann::json;

Json written(const ModelConfig& config, ModelFormat format) {
  return Json::parse(model_json(config, format).dump());
}

ModelConfig read(const Json& json, ModelFormat format, Families families = kFamilies) {
  return read_model(JsonField(json, "m.json", "mend it"), format, families);
}

TEST(Family, AnyRowGoesThroughTheSerialiser) {
  for (const Family& family : trait_combinations()) {
    SCOPED_TRACE(family.name);
    const auto read_back = [&](ModelFormat format) {
      return read(written(small_model_of(family), format), format, trait_combinations());
    };
    ModelConfig expected = small_model_of(family);
    EXPECT_EQ(read_back(ModelFormat::checkpoint), expected);
    expected.rope = {};
    expected.padding_token = -1;
    EXPECT_EQ(read_back(ModelFormat::bench), expected);
    expected.positions = 0;
    expected.norm_epsilon = ModelConfig().norm_epsilon;
    EXPECT_EQ(read_back(ModelFormat::profile), expected);
  }
}

TEST(Family, EachFormatKeepsItsReleasedSpelling) {
  const ModelConfig gpt2 = small_model_of(*family_named("gpt2"));
  const ModelConfig llama = small_model_of(*family_named("llama"));
  EXPECT_EQ(written(llama, ModelFormat::checkpoint), Json::parse(R"({
      "family": "llama", "layers": "1", "hidden": "16", "heads": "2", "inner": "24", "vocab": "11",
      "head": "untied", "positions": "7", "norm-epsilon": "0.001", "kv-heads": "1",
      "head-size": "16", "rope-theta": "100", "rope-factor": "8", "rope-original-positions": "32",
      "rope-low-turns": "2", "rope-high-turns": "5", "padding-token": "3"})"));
  EXPECT_EQ(written(llama, ModelFormat::profile), Json::parse(R"({
      "family": "llama", "layers": 1, "hidden": 16, "heads": 2, "inner": 24, "vocab": 11,
      "head": "untied", "kv_heads": 1, "head_size": 16})"));
  EXPECT_EQ(written(gpt2, ModelFormat::profile), Json::parse(R"({
      "layers": 1, "hidden": 16, "heads": 2, "inner": 24, "vocab": 11, "head": "untied"})"));
  EXPECT_EQ(written(gpt2, ModelFormat::bench), Json::parse(R"({
      "family": "gpt2", "layers": 1, "hidden": 16, "heads": 2, "mlp_width": 24, "vocab": 11,
      "tied": false, "positions": 7, "norm_epsilon": 0.0010000000474974513, "kv_heads": null,
      "head_size": null})"));
}

TEST(Family, AnUnknownOrMissingFamilyIsRefused) {
  Json json = written(small_model_of(trait_combinations()[0]), ModelFormat::bench);
  const auto reading = [&] { read(json, ModelFormat::bench); };
  EXPECT_THAT(reading, refuses(R"(family is "layer-learned-gelu", but must be "gpt2" or "llama")"));
  json.erase("family");
  EXPECT_THAT(reading, refuses("family is missing"));
}

TEST(Family, AnyRowHasAHuggingFaceFolder) {
  for (const Family& family : trait_combinations()) {
    SCOPED_TRACE(family.name);
    const ModelConfig config = small_model_of(family);
    const TempDirectory folder;
    folder.write("config.json", exported_config(new_config(config), config, DType::fp32));
    EXPECT_EQ(read_folder_config(folder.path(), trait_combinations()).config, config);

    // Each of the folder's tensors is filled with its own number.
    const Model model(config, {});
    std::vector<Parameter> parameters;
    for (const Bucket& bucket : model.buckets())
      parameters.insert(parameters.end(), bucket.parameters().begin(), bucket.parameters().end());
    std::vector<PlannedTensor> tensors;
    std::vector<float> stored;
    for (const Parameter& parameter : parameters) {
      for (const FolderTensor& part : folder_tensors(config, parameter)) {
        tensors.push_back({part.name, part.shape});
        stored.insert(stored.end(), part.size, static_cast<float>(tensors.size()));
      }
    }
    folder.write("model.safetensors", safetensors_header(tensors, DType::fp32) + bytes_of(stored));
    const auto weights = open_folder_weights(folder.path(), model);
    std::vector<float> loaded;
    for (const Parameter& parameter : parameters) {
      loaded.resize(loaded.size() + parameter.size());
      weights->read(parameter, std::span(loaded).last(parameter.size()));
    }
    EXPECT_EQ(loaded, stored);
  }
}

TEST(Family, ABiasIsCutLikeItsMatrix) {
  const Family& family = *family_named("rms-rotary-swiglu-qkv", trait_combinations());
  const auto parts = folder_tensors(small_model_of(family),
                                    {.name = "h.12.attn.c_attn.bias", .rows = 1, .cols = 48});
  ASSERT_EQ(parts.size(), 3);
  EXPECT_EQ(parts[1].name, "model.layers.12.self_attn.k_proj.bias");
  EXPECT_THAT(parts[1].shape, testing::ElementsAre(16));
  EXPECT_EQ(parts[1].first, 16);
}

}  // namespace
}  // namespace stagecraft::test
