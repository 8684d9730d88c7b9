#pragma once

#include <gmock/gmock.h>
#include <nlohmann/json.hpp>

#include <sstream>

#include "tests/support/command.h"
#include "tests/support/files.h"
#include "tests/support/temp_directory.h"

namespace stagecraft::test {

using Json = nlohmann::json;
using Words = std::vector<std::string>;
using testing::HasSubstr;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline int count_of(const std::string& word, const std::string& text) {
  int count = 0;
  for (std::size_t at = text.find(word); at != std::string::npos; at = text.find(word, at + 1))
    ++count;
  return count;
}

class Train : public testing::Test {
 protected:
  Words command() const {
    return {"train", "--layers", "2", "--hidden",  "16",        "--heads",   "2",         "--seq",
            "8",     "--steps",  "3", "--balance", "estimated", "--metrics", metrics_path};
  }

  Outcome train(int ranks, const Words& flags) const {
    return run_program("stagecraft", ranks, command() + Words{"--device", "cpu"} + flags);
  }

  std::vector<Json> metrics() const {
    std::vector<Json> lines;
    std::istringstream file(contents_of(metrics_path));
    for (std::string line; std::getline(file, line);) lines.push_back(Json::parse(line));
    return lines;
  }

  std::string text() const {
    std::string text;
    // An odd period, so that samples start at every letter and a position gives nothing away.
    while (text.size() < 3000) text += "all work, and no play. ";
    return folder.write("text.txt", text);
  }

  static void expect_refusal(const Outcome& outcome, const Words& words) {
    EXPECT_EQ(outcome.exit_code, 2) << outcome.err;
    EXPECT_EQ(count_of("stagecraft: ", outcome.err), 1) << outcome.err;
    for (const std::string& word : words) EXPECT_THAT(outcome.err, HasSubstr(word));
  }

  TempDirectory folder;
  std::string metrics_path = folder.write("metrics.jsonl", "{\"step\":1,\"earlier\":true}\n");
};

}  // namespace stagecraft::test
