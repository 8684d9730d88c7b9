#include "runtime/checkpoint/manifest.h"

#include <gmock/gmock.h>

#include "model/files/mapped_file.h"
#include "runtime/checkpoint/model_settings.h"
#include "tests/support/refusal.h"
#include "tests/support/temp_directory.h"

namespace stagecraft {
namespace {

auto is_damaged(const char* words) {
  return testing::ThrowsMessage<DamagedCheckpoint>(testing::HasSubstr(words));
}

TEST(Manifest, NumbersThatCannotBeAreDamageEvenUnderARightChecksum) {
  const auto reading = [](std::int64_t samples, std::int64_t first, std::int64_t count) {
    const Manifest manifest{.progress = {.samples = samples},
                            .files = {{.name = "f", .bytes = 16, .pieces = {{"w", first, count}}}}};
    return [=] { parse_manifest(to_text(manifest), "m"); };
  };
  EXPECT_NO_THROW(reading(8, 0, 4)());
  EXPECT_THAT(reading(-8, 0, 4), is_damaged("progress.samples is -8"));
  EXPECT_THAT(reading(8, INT64_MAX, 4),
              is_damaged("files[0].pieces[0].first is 9223372036854775807"));
  EXPECT_THAT(reading(8, 0, 5), is_damaged("more elements than fit"));

  Settings settings = settings_of(
      {.blocks = 1, .hidden = 8, .heads = 2, .mlp_width = 8, .vocab = 9, .positions = 4});
  settings["heads"] = "0";
  EXPECT_THAT([&] { config_in(settings, "m"); }, is_damaged("head count is 0"));
}

TEST(Manifest, AnotherVersionIsRefusedAndIsNoDamage) {
  for (const std::string version : {"1", "3"}) {
    const std::string fields = R"("format":"stagecraft-checkpoint","version":)" + version + "}";
    const std::string text = R"({"checksum":")" + checksum_of("{" + fields) + "\"," + fields;
    EXPECT_THAT([&] { parse_manifest(text, "m"); },
                test::refuses("is version " + version, "reads version 2"));
  }
}

TEST(Manifest, OneThatIsTooLargeIsNotRead) {
  const test::TempDirectory folder;
  std::filesystem::resize_file(folder.write("m", "{"), std::int64_t{1} << 29);
  EXPECT_THAT([&] { parse_manifest(MappedFile(folder / "m").bytes(), "m"); },
              is_damaged("at most 268435456"));
}

}  // namespace
}  // namespace stagecraft
