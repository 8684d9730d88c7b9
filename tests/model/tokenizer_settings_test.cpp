// The files beside tokenizer.json. folders_check.py holds such cases to transformers.

#include "model/tokenizer/tokenizer.h"
#include "tests/support/refusal.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/temp_directory.h"

namespace stagecraft {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class TokenizerSettings : public testing::Test {
 protected:
  Tokenizer with(const std::string& config) const {
    folder.write("tokenizer_config.json", config);
    return Tokenizer(folder.path());
  }

  test::TempDirectory folder;
  const std::string definition = folder.write("tokenizer.json", test::small_tokenizer());
};

TEST_F(TokenizerSettings, EveryWayOfAddingATokenCounts) {
  for (const char* config :
       {R"({"added_tokens_decoder":{"269":{"content":"<p>","special":true}}})",
        R"({"pad_token":"<p>"})", R"({"mask_token":{"content":"<p>"}})",
        R"({"additional_special_tokens":["<p>"]})", R"({"extra_special_tokens":["<p>"]})",
        R"({"extra_special_tokens":{"image_token":"<p>"}})"}) {
    EXPECT_THAT(with(config).encode("x<p>y"), ElementsAre('x', 269, 'y')) << config;
  }
  EXPECT_THAT(with(R"({"pad_token":"<p>","eos_token":"<e>"})").encode("<p><e>"),
              ElementsAre(270, 269));
  folder.write("added_tokens.json", R"({"<p>":269})");
  EXPECT_THAT(with("{}").encode("x<p>y"), ElementsAre('x', 269, 'y'));
}

TEST_F(TokenizerSettings, TheOlderFilesCountOnlyWithoutAListOfAddedTokens) {
  folder.write("added_tokens.json", R"({"<p>":269})");
  folder.write("special_tokens_map.json", R"({"eos_token":"<p>"})");
  EXPECT_EQ(with(R"({"eos_token":"<|endoftext|>"})").end_of_text(), 269);
  const Tokenizer listed = with(R"({"eos_token":"<|endoftext|>","added_tokens_decoder":{}})");
  EXPECT_EQ(listed.end_of_text(), test::kSmallEnd);
  EXPECT_EQ(listed.size(), 269);
}

TEST_F(TokenizerSettings, APrefixSpaceIsAdded) {
  const Tokenizer spaced = with(R"({"add_prefix_space":true,"tokenizer_class":"GPT2Tokenizer"})");
  EXPECT_THAT(spaced.encode("aa"), ElementsAre(260));
  EXPECT_THAT(spaced.notices(), IsEmpty());
}

TEST_F(TokenizerSettings, WhatTheVersionsOfTransformersReadDifferentlyIsNamed) {
  const auto names = [](const char* word) { return ElementsAre(HasSubstr(word)); };
  EXPECT_THAT(with(R"({"add_prefix_space":true})").notices(), names("add_prefix_space"));
  EXPECT_THAT(with(R"({"add_bos_token":true})").notices(), names("add_bos_token"));
  EXPECT_THAT(with(R"({"tokenizer_class":"LlamaTokenizer"})").notices(), names("LlamaTokenizer"));
  EXPECT_THAT(with(R"({"image_token":"<i>"})").notices(), names("image_token"));
  EXPECT_THAT([&] { with(R"({"fast_tokenizer_files":["tokenizer.4.json"]})"); },
              test::refuses("fast_tokenizer_files"));
}

}  // namespace
}  // namespace stagecraft
