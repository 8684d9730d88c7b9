#include <random>

#include "runtime/data/corpus.h"
#include "runtime/data/token_writer.h"
#include "tests/support/files.h"
#include "tests/support/refusal.h"
#include "tests/support/small_tokenizer.h"
#include "tests/support/temp_directory.h"

namespace stagecraft {
namespace {

using namespace std::string_literals;
using test::kSmallEnd;
using test::refuses;
using testing::ElementsAre;
using testing::HasSubstr;
using Ids = Tokenizer::Ids;

class TextData : public testing::Test {
 protected:
  Ids ids_of(const std::vector<std::string>& paths, std::int64_t vocab = 300) const {
    const Corpus corpus = Corpus::open(paths, vocab, 0, options);
    Ids ids(corpus.size());
    corpus.read(0, ids);
    return ids;
  }
  Ids records(const std::string& lines) const { return ids_of({folder.write("a.jsonl", lines)}); }

  test::TempDirectory folder;
  TextOptions options{.tokenizer = folder.write("tokenizer.json", test::small_tokenizer())};
};

TEST_F(TextData, IdsDependOnNeitherThreadsNorBlocks) {
  const std::vector<std::string> atoms = {"a",  "bc", " ",    "\n",           "12",
                                          "'s", "é",  "🙂", "<|endoftext|>"};
  std::mt19937 random(2);
  std::string text;
  while (text.size() < 5000) text += atoms[random() % atoms.size()];
  const Ids once = Tokenizer(options.tokenizer).encode(text);
  Ids twice = once;
  twice.insert(twice.end(), once.begin(), once.end());
  const std::string path = folder.write("text", text);
  for (const int threads : {1, 2, 5}) {
    for (const std::size_t block : {4, 7, 64, 1000, 1 << 20}) {
      options.threads = threads;
      options.block_bytes = block;
      EXPECT_EQ(ids_of({path, path}), twice) << threads << " threads, blocks of " << block;
    }
  }
}

TEST_F(TextData, TextAndTokenFilesKeepTheirOrder) {
  const std::string text = folder.write("text", "\xff\xfe\x61\0\x61\0"s);
  const std::string tokens = folder.write("tokens", test::llmc_file<std::uint16_t>({7}));
  EXPECT_THAT(ids_of({text, tokens, text}), ElementsAre(256, 7, 256));
  EXPECT_THAT([&] { ids_of({text}, 256); }, refuses("token 256", "--vocab 269"));
  options.tokenizer.clear();
  EXPECT_THAT(ids_of({text, tokens}), ElementsAre('a', 'a', 7));
}

TEST_F(TextData, ATokenizerIsNotReadForTokenFiles) {
  options.tokenizer = folder.write("other.json", "{}");
  EXPECT_THAT(ids_of({folder.write("t", test::llmc_file<std::uint16_t>({7}))}), ElementsAre(7));
}

TEST_F(TextData, RecordsAreDocumentsHoweverTheyWereSaved) {
  options.block_bytes = 5;
  for (const char* lines :
       {"{\"text\":\"aa\"}\n{\"n\":{\"text\":1},\"text\":\"\\u00e9\\n\"}",
        "\xef\xbb\xbf\r\n{\"text\": \"aa\"} \r\n \t\r\n\xef\xbb\xbf{\"text\":\"é\\n\"}\r\n\r\n\x1a",
        "{\"text\":\"aa\"}\r{\"text\":\"é\\n\"}\r"}) {
    EXPECT_THAT(records(lines), ElementsAre(256, kSmallEnd, 264, '\n', kSmallEnd));
  }
  options = {.field = "body"};
  EXPECT_THAT(records(R"({"body":"hi"})"), ElementsAre('h', 'i', '\n'));
}

TEST_F(TextData, TheFirstBadRecordIsNamed) {
  options.threads = 4;
  options.block_bytes = 16;
  std::string good;
  for (int line = 0; line < 50; ++line) good += "{\"text\":\"aa\"}\n\n";
  const auto reading = [&](const std::string& bad) {
    return [=, this] { records(good + bad + "\n{\n" + good); };
  };
  EXPECT_THAT(reading(R"({"text":"a)"), refuses("line 101 of", "a.jsonl", "not JSON"));
  EXPECT_THAT(reading(R"({"body":"a"})"), refuses("line 101", "--text-field", "'body'"));
  EXPECT_THAT(reading(R"({"text":7})"), refuses("line 101", "number"));
  EXPECT_THAT(reading("["), refuses("array", "jq"));
  EXPECT_THAT(reading("{\"text\":\"caf\xe9\"}"), refuses("line 101", "0xe9"));
}

TEST_F(TextData, AFaultInOneFileIsNamedBeforeAnyInTheNext) {
  const std::string record = folder.write("a.jsonl", "{}");
  const std::string large = folder.write("b.txt", "aa");
  const std::string invalid = folder.write("c.txt", "caf\xe9 noir");
  for (const int threads : {1, 4}) {
    options.threads = threads;
    EXPECT_THAT([&] { ids_of({record, invalid}); }, refuses("a.jsonl", "no field"));
    EXPECT_THAT([&] { ids_of({large, record, invalid}, 256); }, refuses("token 256"));
    EXPECT_THAT([&] { ids_of({large, invalid, record}); }, refuses("c.txt", "0xe9"));
  }
}

TEST_F(TextData, ASeparatorFollowsEveryDocumentOrNone) {
  const std::vector<std::string> paths = {folder.write("a.txt", "a"),
                                          folder.write("b.jsonl", R"({"text":"b"})")};
  EXPECT_THAT(ids_of(paths), ElementsAre('a', 'b', kSmallEnd));
  options.separator = "\n\n";
  EXPECT_THAT(ids_of(paths), ElementsAre('a', 267, 'b', 267));
  options.separator = "";
  EXPECT_THAT(ids_of(paths), ElementsAre('a', 'b'));
  options.separator = "</s>";
  EXPECT_THAT([&] { ids_of(paths); }, refuses("</s>", "one token"));
}

TEST_F(TextData, CarriageReturnsAreKeptWithANotice) {
  const std::string path = folder.write("dos.txt", "a\r\nb");
  for (const TextOptions& text : {options, TextOptions{}}) {
    const Corpus corpus = Corpus::open({path}, 300, 0, text);
    EXPECT_EQ(corpus.size(), 4);
    EXPECT_THAT(corpus.notices(), ElementsAre(HasSubstr("CRLF")));
  }
}

TEST_F(TextData, RecordsUnderAnotherNameAreTextWithANotice) {
  const Corpus corpus = Corpus::open({folder.write("a.txt", "{\"text\":1}\n")}, 300, 0, options);
  EXPECT_EQ(corpus.size(), 11);
  EXPECT_THAT(corpus.notices(), ElementsAre(HasSubstr("looks like JSONL")));
}

TEST_F(TextData, TooMuchTextForMemoryIsRefusedUnread) {
  const auto path = folder.write("huge.txt", std::string(5000, 'a'));
  std::filesystem::resize_file(path, std::int64_t{1} << 31);
  EXPECT_THAT([&] { ids_of({path}); }, refuses("1073741824", "stagecraft tokenize"));
}

TEST(TokenWriter, WritesEitherWidthAndShardsAndLeavesNothingUnfinished) {
  const test::TempDirectory folder;
  const std::string path = folder.write("t.bin", "precious");
  TokenWriter(path, 10, 1).write(Ids{1, 2});
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  EXPECT_EQ(test::contents_of(path), "precious");

  TokenWriter wide(path, 65537, 0);
  wide.write(Ids{65536, 2});
  EXPECT_THAT(wide.finish(), ElementsAre(path));
  EXPECT_EQ(test::contents_of(path), test::llmc_file<std::uint32_t>({65536, 2}));

  TokenWriter narrow(path, 65536, 2);
  narrow.write(Ids{65535});
  narrow.write(Ids{2, 3, 4});
  EXPECT_THAT(narrow.finish(), ElementsAre(folder / "t_000000.bin", folder / "t_000001.bin"));
  EXPECT_EQ(test::contents_of(folder / "t_000000.bin"), test::llmc_file<std::uint16_t>({65535, 2}));
  EXPECT_EQ(test::contents_of(folder / "t_000001.bin"), test::llmc_file<std::uint16_t>({3, 4}));
}

}  // namespace
}  // namespace stagecraft
