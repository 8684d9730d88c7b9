// A second export into one folder.

#include "tests/launch/outputs/workspace.h"

namespace stagecraft::test {
namespace {

using testing::ElementsAre;

class Export : public Workspace {
 protected:
  static std::vector<std::string> names() {
    std::vector<std::string> found;
    for (const fs::path& file : fs::directory_iterator("hf")) found.push_back(file.filename());
    std::ranges::sort(found);
    return found;
  }

  const std::string line = "export --checkpoint saved --out hf ";
};

TEST_F(Export, RemovesWhatTheLastOneWroteAndNothingElse) {
  succeed(line + "--tokenizer words --shard-bytes 999");
  ASSERT_TRUE(fs::exists("hf/tokenizer.json") && fs::exists("hf/model.safetensors.index.json"));
  const std::vector<std::string> theirs = {"hf/README.md", "hf/generation_config.json",
                                           "hf/model-best.safetensors", "hf/vocab.json"};
  for (const std::string& file : theirs) folder.write(file, "mine");
  succeed(line);
  EXPECT_THAT(names(), ElementsAre(".stagecraft-export", "README.md", "config.json",
                                   "generation_config.json", "model-best.safetensors",
                                   "model.safetensors", "vocab.json"));
  for (const std::string& file : theirs) EXPECT_EQ(contents_of(file), "mine");
}

TEST_F(Export, RefusesToTakeTheNameOfAUsersFile) {
  succeed(line + "--shard-bytes 999");
  folder.write("hf/tokenizer.json", "mine");
  expect_refusal(line + "--tokenizer words", "whose tokenizer.json is not from an earlier export");
  folder.write("hf/model.safetensors", "mine");
  expect_refusal(line + "--shard-bytes 999", "taken for the export's weights");
}

TEST_F(Export, LeavesTheUsersCopyOfAFileThatItWouldWrite) {
  succeed(line);
  fs::copy("words/tokenizer.json", "hf");
  succeed(line + "--tokenizer words");
  succeed(line);
  EXPECT_EQ(contents_of("hf/tokenizer.json"), small_tokenizer());
}

TEST_F(Export, KeepsWhatTheUserChanged) {
  succeed(line + "--tokenizer words");
  folder.write("hf/config.json", "edited");
  folder.write("hf/tokenizer.json", "edited");
  EXPECT_THAT(succeed(line).err, HasSubstr("hf/config.json.1"));
  EXPECT_EQ(contents_of("hf/config.json.1"), "edited");
  EXPECT_EQ(contents_of("hf/tokenizer.json"), "edited");
  EXPECT_THAT(contents_of("hf/config.json"), HasSubstr("model_type"));
}

// Release 0.1.0 marked its exports with an empty file.
TEST_F(Export, ReplacesAnExportThatListsNoFiles) {
  succeed(line + "--tokenizer words --shard-bytes 999");
  folder.write("hf/.stagecraft-export", "");
  folder.write("hf/vocab.json", "mine");
  succeed(line + "--tokenizer words");
  EXPECT_THAT(names(), ElementsAre(".stagecraft-export", "config.json", "model.safetensors",
                                   "tokenizer.json", "vocab.json"));

  folder.write("hf/.stagecraft-export", "");
  folder.write("hf/tokenizer.json", "perhaps mine");
  succeed(line + "--tokenizer words");
  EXPECT_EQ(contents_of("hf/tokenizer.json.1"), "perhaps mine");
}

TEST_F(Export, NeverReplacesItsSource) {
  succeed(line + "--tokenizer words");
  fs::create_directory_symlink("hf", "link");
  expect_refusal("export --model hf --dtype bf16 --out hf", "as --model");
  expect_refusal("export --model hf --dtype bf16 --out link/", "as --model");
  expect_refusal(line + "--tokenizer hf/tokenizer.json", "as --tokenizer");
  succeed("export --model hf --dtype bf16 --out hf/bf16");
}

}  // namespace
}  // namespace stagecraft::test
