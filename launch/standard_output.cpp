#include "launch/standard_output.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace stagecraft {
namespace {

int first_error = 0;

}  // namespace

void prepare_standard_output() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // mpirun gives a rank a pipe, not the terminal
  // The next file to be opened would take a closed descriptor's number, and get what is printed.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(descriptor, F_GETFD) < 0)
      open("/dev/null", descriptor == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

void write_standard_output(std::string_view text) {
  if (std::ferror(stdout) != 0) return;
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
  if (std::ferror(stdout) != 0) first_error = errno;
}

std::string json_text(const nlohmann::ordered_json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void print_json_line(const nlohmann::ordered_json& json) { print_out("{}\n", json_text(json)); }

void print_to_stderr(std::string_view label, const std::vector<std::string>& messages) {
  for (const std::string& message : messages) fmt::print(stderr, "{}: {}\n", label, message);
}

void check_standard_output() {
  write_standard_output("");
  if (std::ferror(stdout) == 0) return;
  throw std::runtime_error(fmt::format(
      "cannot write to standard output{}{}; send it somewhere that takes all of it",
      first_error != 0 ? ": " : "", first_error != 0 ? std::strerror(first_error) : ""));
}

}  // namespace stagecraft
