#include "model/files/text_file.h"

#include "model/files/json_file.h"
#include "scheduler/files/text.h"
#include "tests/support/refusal.h"
#include "tests/support/temp_directory.h"

namespace stagecraft {
namespace {

using namespace std::string_literals;
using test::refuses;

// Fed a byte at a time, after the first four.
std::string decoded(std::string_view bytes) {
  TextDecoder decoder("saved.txt");
  std::string text;
  decoder.decode(bytes.substr(0, 4), false, text);
  for (std::size_t place = 4; place < bytes.size(); ++place)
    decoder.decode(bytes.substr(place, 1), false, text);
  decoder.decode("", true, text);
  return text;
}

TEST(Text, EveryMarkedEncodingGivesTheSameUtf8) {
  for (const std::string& bytes : {"aé語🙂"s, "\xef\xbb\xbf"s + "aé語🙂",
                                   "\xff\xfe\x61\0\xe9\0\x9e\x8a\x3d\xd8\x42\xde"s,
                                   "\xfe\xff\0\x61\0\xe9\x8a\x9e\xd8\x3d\xde\x42"s,
                                   "\xff\xfe\0\0\x61\0\0\0\xe9\0\0\0\x9e\x8a\0\0\x42\xf6\1\0"s}) {
    EXPECT_EQ(decoded(bytes), "aé語🙂");
  }
}

TEST(Text, WhatIsNotUnicodeIsNamedWithItsPlace) {
  EXPECT_THAT([] { decoded("one\ncaf\xe9 au lait"); },
              refuses("line 2", "0xe9", "byte 7", "iconv"));
  EXPECT_THAT([] { decoded("cut \xe8\xaa"); }, refuses("0xe8"));
  EXPECT_THAT([] { decoded("\xff\xfe\x3d\xd8x\0"s); }, refuses("UTF-16", "byte 2"));
  EXPECT_THAT([] { decoded("h\0i\0"s); }, refuses("no byte-order mark"));
  for (const char* bad : {"\x80", "\xc0\xaf", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xf4\x90\x80\x80"})
    EXPECT_EQ(valid_utf8_size(bad), 0) << bad;
}

TEST(Text, AFaultDeepInOneBlockHasItsOwnLineAndByte) {
  std::string narrow;
  std::string wide = "\xff\xfe";
  for (int line = 0; line < 20'000; ++line) {
    narrow += "é\n";
    wide += "\xe9\0\n\0"s;
  }
  std::string text;
  TextDecoder("").decode(wide, true, text);
  EXPECT_EQ(text, narrow);
  EXPECT_THAT([&] { TextDecoder("").decode(narrow + "\xe9 \n\n", true, text); },
              refuses("line 20001 ", "0xe9 at byte 60000 "));
  EXPECT_THAT([&] { TextDecoder("").decode(wide + "\x3d\xd8\n\0"s, true, text); },
              refuses("line 20001 ", "0x3d at byte 80002 "));
}

TEST(Text, OnlyTheMarksOfUtf8Utf16AndUtf32Count) {
  EXPECT_EQ(decoded("+/v8 is UTF-7's mark"), "+/v8 is UTF-7's mark");
  EXPECT_EQ(decoded("\xef\xbb\xbf\xef\xbb\xbf."), "\xef\xbb\xbf.");
}

TEST(Text, JsonInUtf16WithNoMarkIsRefused) {
  const test::TempDirectory folder;
  EXPECT_THAT([&] { read_json_object(folder.write("wide.json", "{\0}\0"s)); },
              refuses("wide.json", "UTF-16 with no byte-order mark", "save it as UTF-8"));
}

TEST(Text, JsonIsReadFromUtf16AndItsLimitsAreRefusedByName) {
  const test::TempDirectory folder;
  std::string wide = "\xff\xfe";
  for (const char letter : "\r\n{\"a\": 1}\r\n\r\n"s) wide += {letter, '\0'};
  EXPECT_EQ(read_json_object(folder.write("wide.json", wide))["a"], 1);

  const std::string brackets(100, '[');
  EXPECT_EQ(parse_json_object(R"({"a":"\")" + brackets + "\"}", "")["a"], '"' + brackets);
  EXPECT_THAT([&] { parse_json_object(R"({"\\":)" + brackets, ""); }, refuses("deeper than 32"));
  std::filesystem::resize_file(folder.write("huge.json", "{"), std::int64_t{1} << 33);
  EXPECT_THAT([&] { read_json_object(folder / "huge.json"); }, refuses("at most 67108864"));
}

}  // namespace
}  // namespace stagecraft
