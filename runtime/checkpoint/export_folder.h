#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtime/checkpoint/assets.h"

namespace stagecraft {

struct ExportedFiles {
  std::vector<std::string> names;
  std::vector<std::string> notices;  // about files that were set aside
};

// The folder that an export goes to. A hidden record there lists what the last export wrote, with
// checksums, and only those files are ever removed.
class ExportFolder {
 public:
  // Makes the folder, and a draft in it. Throws std::invalid_argument if it cannot be written, or
  // if a file that no export wrote is in the way of the assets or of the weights' files.
  ExportFolder(std::filesystem::path folder, const Assets& assets,
               const std::vector<std::string>& weight_files);
  ExportFolder(const ExportFolder&) = delete;
  ExportFolder& operator=(const ExportFolder&) = delete;
  // Removes the draft, and the folder too if the constructor made it and it is still empty.
  ~ExportFolder();

  // Where to write all the files.
  std::filesystem::path draft() const { return folder_ / ".stagecraft-export-draft"; }
  // Moves the draft's files into the folder, in place of the last export's.
  ExportedFiles publish() const;

 private:
  using Record = std::multimap<std::string, std::string>;  // checksums by file name

  void read_record();
  void write_record(const Record& record) const;
  void check_names(const Assets& assets, const std::vector<std::string>& weight_files);
  [[noreturn]] void refuse(const std::string& why) const;

  std::filesystem::path folder_;
  bool made_ = false;              // whether the constructor made the folder
  Record earlier_;                 // the files of the last export
  bool unlisted_ = false;          // the last export was by release 0.1.0, whose record is empty
  std::set<std::string> written_;  // the files that this export writes
  std::set<std::string> left_;     // the user's files that already hold what it would write
};

}  // namespace stagecraft
