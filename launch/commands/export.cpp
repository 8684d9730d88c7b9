#include <fmt/ranges.h>

#include "launch/command.h"
#include "launch/flags/saved_model_flags.h"
#include "launch/standard_output.h"
#include "runtime/checkpoint/export.h"
#include "runtime/require.h"
#include "runtime/units.h"

namespace stagecraft {
namespace {

class ExportCommand final : public Command {
 public:
  void declare(Flags& flags) override {
    model_.declare(flags);
    flags.section("Output");
    flags.add("--out", &out_, "the Hugging Face folder to write: a new one, or an earlier export")
        .writes(FileKind::exported_model);
    flags.add("--dtype", &dtype_, "the weights' type; checkpoints hold fp32")
        .one_of({"fp32", "bf16"});
    flags.add_count("--shard-bytes", &format_.shard_bytes, "bytes of weights in a file, at most");
  }

  void run(ProcessGroup& /*group*/) override {
    const SavedChoice saved = model_.resolve();
    require(!out_.empty(), "--out is missing, and an export needs it; name a new folder");
    format_.dtype = dtype_ == "bf16" ? DType::bf16 : DType::fp32;
    const Model model(saved.config, {});
    const Assets assets = exported_assets(saved, saved.tokenizer);
    const ExportedFiles files =
        export_model(model, *open_saved_weights(saved.folder, model), assets, format_, out_);
    print_to_stderr("note", files.notices);
    print_out("wrote the {} parameters of '{}' in {} to '{}': {}\n",
              format_count(model.parameter_count()), saved.folder, dtype_, out_,
              fmt::join(files.names, ", "));
    for (const std::string& notice : asset_notices(saved.folder)) print_out("note: {}\n", notice);
    if (saved.tokenizer.empty() && !saved.reads_bytes()) {
      print_out("note: the run had no tokenizer; --tokenizer adds the one that made its tokens\n");
    }
  }

 private:
  SavedModelFlags model_;
  std::string out_;
  std::string dtype_ = "fp32";
  ExportFormat format_;
};

}  // namespace

std::unique_ptr<Command> make_export_command() { return std::make_unique<ExportCommand>(); }

}  // namespace stagecraft
