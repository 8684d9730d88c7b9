#include "runtime/output/file_kind.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "model/files/mapped_file.h"
#include "runtime/data/token_formats.h"
#include "runtime/output/destination.h"
#include "scheduler/files/text.h"

namespace stagecraft {
namespace {

constexpr std::size_t kStartBytes = 4096;
constexpr std::string_view kDigits = "0123456789";

// A JSON file may have been indented anew since it was written.
bool starts_as_json(std::string_view start, std::string_view expected) {
  std::string text(start);
  std::erase_if(text, [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; });
  return text.starts_with(expected);
}

// A rank's first cell is a forward pass, or what PyTorch puts before one.
bool starts_as_table(std::string_view start) {
  constexpr std::string_view kBetweenCells = " \t\r\n\",;()";
  std::string text;
  try {
    text = decode_text(start);
  } catch (const std::invalid_argument&) {
    return false;
  }
  std::string_view cell = text;
  cell.remove_prefix(std::min(cell.find_first_not_of(kBetweenCells), cell.size()));
  cell = cell.substr(0, cell.find_first_of(kBetweenCells));
  const std::size_t first = cell.find_first_not_of(kDigits);
  if (first == 0 || first == std::string_view::npos) return false;
  const std::string_view op = cell.substr(first, cell.find_last_not_of(kDigits) + 1 - first);
  return op == "F" || op == "RECV_F" || op == "UNSHARD";
}

// A user's own drawing is an SVG file too, so this looks for the exact start that we write.
bool starts_as_picture(std::string_view start) {
  return start.starts_with("<svg xmlns='http://www.w3.org/2000/svg' width='") &&
         start.find("font-size='12' fill='#222'>") != std::string_view::npos;
}

bool starts_as_tokens(std::string_view start) {
  constexpr std::size_t kMagicBytes = 4;
  return std::ranges::any_of(std::array{2, 4}, [&](int width) {
    return start.starts_with(llmc_header(width, 0).substr(0, kMagicBytes));
  });
}

bool is_stream(const std::string& path) {
  try {
    return Destination(path).is_stream();
  } catch (const std::filesystem::filesystem_error&) {
    return false;
  }
}

}  // namespace

FileKind kind_of_output(const std::string& flag, const std::string& path,
                        const std::vector<OutputFormat>& formats) {
  std::vector<std::string> endings;
  for (const auto& [kind, ending] : formats) {
    if (lower_case(path).ends_with(ending)) return kind;
    endings.push_back(ending);
  }
  if (is_stream(path)) return formats[0].kind;
  throw std::invalid_argument(
      fmt::format("{} names '{}', but the ending chooses the format; end it in {}", flag, path,
                  fmt::join(endings, " or ")));
}

bool names_picture(const std::string& path) { return lower_case(path).ends_with(".svg"); }

std::string_view name_of(FileKind kind) {
  switch (kind) {
    case FileKind::table: return "a schedule table";
    case FileKind::picture: return "a picture that stagecraft drew";
    case FileKind::comparison: return "the figures of `stagecraft compare`";
    case FileKind::curve: return "the figures of `stagecraft curve`";
    case FileKind::bench: return "the results of `stagecraft bench`";
    case FileKind::profile: return "a profile";
    case FileKind::milp: return "the planner's MILP";
    case FileKind::metrics: return "a run's metrics";
    case FileKind::trace: return "a run's trace";
    case FileKind::logits: return "the logits of `stagecraft generate`";
    case FileKind::tokens: return "an llm.c token file";
    case FileKind::run: return "a run's folder";
    case FileKind::exported_model: return "an export";
    case FileKind::plan_cache: return "a cache of plans";
  }
  return "";
}

bool is_of_kind(const std::string& path, FileKind kind) {
  const MappedFile file(path);
  const std::string_view start = file.bytes().substr(0, kStartBytes);
  switch (kind) {
    case FileKind::table: return starts_as_table(start);
    case FileKind::picture: return starts_as_picture(start);
    case FileKind::comparison: return start.starts_with("schedule,label,ranks,replicas,");
    case FileKind::curve: return start.starts_with("strategy,microbatch_size,");
    case FileKind::bench:  // its keys are sorted, so the format's name comes late
      return starts_as_json(start, R"({"cases":[)") &&
             file.bytes().find(R"("stagecraft-bench")") != std::string_view::npos;
    case FileKind::profile: return starts_as_json(start, R"({"format":"stagecraft-profile")");
    case FileKind::milp: return start.starts_with("* stagecraft planning model");
    case FileKind::metrics: return starts_as_json(start, R"({"step":)");
    case FileKind::trace: return starts_as_json(start, R"({"displayTimeUnit":"ms","traceEvents":)");
    case FileKind::logits:  // after the eight bytes that give the header's length
      return start.find(R"({"__metadata__":{"format":"pt"},"logits":{)") == 8;
    case FileKind::tokens: return starts_as_tokens(start);
    case FileKind::run:
    case FileKind::exported_model:
    case FileKind::plan_cache: return false;
  }
  return false;
}

}  // namespace stagecraft
