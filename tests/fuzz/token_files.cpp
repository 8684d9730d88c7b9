// The first byte chooses the file's name. For a Megatron pair, the second says how many of the last
// bytes are the .bin file, and those before them are its index.

#include <algorithm>
#include <array>

#include "runtime/data/corpus.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/files.h"

namespace stagecraft::fuzz {
namespace {

constexpr std::int64_t kVocab = 60000;
constexpr std::array kNames = {"data.bin", "data.bin", "data.txt", "data.jsonl"};

}  // namespace

std::vector<std::string> seeds() {
  using namespace std::string_literals;
  const std::string tokens = test::bytes_of<std::uint16_t>({5, 50256, 7, 300, 2, 9});
  return {"\0\0"s + test::llmc_file<std::uint16_t>({1, 50256, 3}),
          "\0\0"s + test::llmc_file<std::uint32_t>({1, 50256, 3}),
          "\0\0"s + tokens,
          "\0\0\x93NUMPY\1\0\x20\0{'descr':'<u2','shape':(2, 3), }"s + tokens,
          "\0\0LITPKDS\1\0\0\0\0\0\0\0\x08\6\0\0\0\0\0\0\0"s + tokens,
          "\3\0{\"a\":NaN,\"text\":\"\\ud83d\"}\n{\"text\":null}"s,
          "\1\x0c" + test::megatron_index(8, 2, {4, 2}) + tokens,
          "\1\x08" + test::megatron_index(4, 4, {2}) + test::bytes_of<std::int32_t>({1, 2}),
          "\2\0\xef\xbb\xbfna\xc3\xafve\r\n"s,
          "\2\0\xff\xfeh\0\x3d\xd8\x00\xde"s,
          "\3\0{\"id\":[1.5,null],\"text\":\"a\\u00e9\\n\"}\r\n\n{\"text\":\"\"}"s};
}

void parse(std::string_view input) {
  if (input.size() < 2) return;
  const std::size_t kind = static_cast<unsigned char>(input[0]) % kNames.size();
  std::string_view contents = input.substr(2);
  if (kind == 1) {
    const std::size_t last = std::min<std::size_t>(input[1] & 0xff, contents.size());
    write_file("data.idx", contents.substr(0, contents.size() - last));
    contents = contents.substr(contents.size() - last);
  }
  const std::string path = write_file(kNames[kind], contents);
  const auto read = [&](std::size_t block_bytes) {
    const Corpus corpus = Corpus::open({path}, kVocab, 0, {.block_bytes = block_bytes});
    std::vector<std::int32_t> ids(corpus.size());
    corpus.read(0, ids);
    return ids;
  };
  const std::vector<std::int32_t> ids = read(8192);
  require(std::ranges::all_of(ids, [](std::int32_t id) { return id >= 0 && id < kVocab; }),
          "every token is in the vocabulary");
  if (kind >= 2) require(read(24) == ids, "the tokens do not depend on the size of a block");
}

}  // namespace stagecraft::fuzz
