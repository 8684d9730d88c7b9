#pragma once

#include <filesystem>
#include <set>

#include "tests/launch/train_fixture.h"

namespace stagecraft::test {

// Commands that are typed in the test's folder, which has a text.txt.
class RunTest : public Train {
 protected:
  RunTest() {
    text();
    std::filesystem::remove(metrics_path);
  }

  Outcome here(const Words& arguments, int ranks = 0, const std::string& subfolder = "") const {
    return run_program("stagecraft", ranks, arguments,
                       {"--chdir=" + (folder / subfolder).string()});
  }

  Outcome expect_exit(int code, const Words& arguments, int ranks = 0) const {
    Outcome outcome = here(arguments, ranks);
    EXPECT_EQ(outcome.exit_code, code) << testing::PrintToString(arguments) << outcome.err;
    return outcome;
  }

  // The names in a run's folder that start so.
  std::set<std::string> entries(const std::string& run, const std::string& start = "step-") const {
    std::set<std::string> names;
    for (const std::filesystem::path& entry : std::filesystem::directory_iterator(folder / run)) {
      if (entry.filename().string().starts_with(start)) names.insert(entry.filename());
    }
    return names;
  }

  Json manifest(const std::string& run) const {
    return Json::parse(contents_of(folder / run / *entries(run).rbegin() / "manifest.json"));
  }

  double score(const Words& model) const {
    const Words eval = {"eval", "--device", "cpu", "--data", "text.txt", "--seq", "8", "--json"};
    return Json::parse(expect_exit(0, eval + model).out)["loss"];
  }

  const Words on_text = {"train", "--device", "cpu", "--threads", "1", "--data", "text.txt"};
  const Words small =
      on_text + Words{"--layers", "2", "--hidden", "16", "--heads", "2", "--seq", "8"};
};

}  // namespace stagecraft::test
