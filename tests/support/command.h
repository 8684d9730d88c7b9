#pragma once

#include <string>
#include <vector>

namespace stagecraft::test {

struct Outcome {
  int exit_code;
  std::string out;
  std::string err;
};

// Runs a program from the build's bin folder, under mpirun unless `ranks` is 0. A run that hangs is
// killed after two minutes, and its exit code is then 124. It works in a temporary folder, unless
// `environment` starts with `env`'s --chdir=FOLDER.
Outcome run_program(const std::string& program, int ranks,
                    const std::vector<std::string>& arguments,
                    const std::vector<std::string>& environment = {});

bool has_program(const std::string& program);

}  // namespace stagecraft::test
