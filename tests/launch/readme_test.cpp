// The README's first example, as it stands there.

#include <algorithm>
#include <iterator>
#include <regex>

#include "tests/launch/train_fixture.h"

namespace stagecraft::test {
namespace {

using Readme = Train;

TEST_F(Readme, TheFirstExampleGivesBytesOfTextToAModelOfBytes) {
  const std::string readme = contents_of(STAGECRAFT_README);
  std::smatch line;
  ASSERT_TRUE(std::regex_search(readme, line, std::regex("-np (\\d+) stagecraft (train[^#\n]*)")));
  std::istringstream typed(line[2]);
  Words words{std::istream_iterator<std::string>(typed), {}};
  std::ranges::replace(words, std::string("book.txt"),
                       folder.write("book.txt", std::string(100'000, 'a')).string());

  const Outcome outcome =
      run_program("stagecraft", std::stoi(line[1]), words + Words{"--device", "cpu", "--dry-run"});
  EXPECT_EQ(outcome.exit_code, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("(bytes of text)"));
  EXPECT_THAT(outcome.out, HasSubstr("vocabulary 256,"));
}

}  // namespace
}  // namespace stagecraft::test
