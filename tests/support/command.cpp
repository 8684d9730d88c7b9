#include "tests/support/command.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <stdexcept>

#include "tests/support/files.h"
#include "tests/support/temp_directory.h"

namespace stagecraft::test {
namespace {

std::filesystem::path path_of(const std::string& program) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / program;
}

}  // namespace

bool has_program(const std::string& program) { return exists(path_of(program)); }

Outcome run_program(const std::string& program, int ranks,
                    const std::vector<std::string>& arguments,
                    const std::vector<std::string>& environment) {
  // Files that the program makes unasked, such as a run's default folder, end with this one.
  const TempDirectory folder;
  std::vector<std::string> words = {"env", "--chdir", folder.path()};
  words.insert(words.end(), environment.begin(), environment.end());
  words.insert(words.end(), {"timeout", "--kill-after=5", "120"});
  if (ranks > 0) {
    // Without the last setting, mpirun lingers for two seconds after a rank has failed.
    words.insert(words.end(), {"mpirun", "--allow-run-as-root", "--oversubscribe", "-np",
                               std::to_string(ranks), "--mca", "odls_base_sigkill_timeout", "0"});
  }
  words.push_back(path_of(program));
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, (folder / "out").c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&files, STDERR_FILENO, (folder / "err").c_str(),
                                   O_WRONLY | O_CREAT, 0600);
  pid_t child = 0;
  const int error = posix_spawnp(&child, argv[0], &files, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  int status = 0;
  if (error != 0 || waitpid(child, &status, 0) != child)
    throw std::runtime_error("cannot run " + program);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          contents_of(folder / "out"), contents_of(folder / "err")};
}

}  // namespace stagecraft::test
