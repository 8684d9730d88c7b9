#include <gmock/gmock.h>

#include "model/files/json_file.h"
#include "tests/support/refusal.h"

namespace stagecraft::test {
namespace {

JsonField file_of(const char* text) { return {nlohmann::json::parse(text), "a.json", "mend it"}; }

TEST(JsonField, ARefusalNamesTheFileTheFieldTheValueAndTheRule) {
  const JsonField field = file_of(R"({"a": [{}, {"b": 1.5, "c": null}]})")["a"].elements()[1];
  EXPECT_THAT(
      [&] { field["b"].whole(1, 9); },
      refuses("in 'a.json', a[1].b is 1.5, but must be a whole number from 1 to 9; mend it"));
  EXPECT_THAT([&] { field["b"].number(2); }, refuses("a number of 2 or more"));
  EXPECT_THAT([&] { field["b"]["x"]; }, refuses("a[1].b is 1.5, but must be an object"));
  EXPECT_THAT([&] { field["b"].elements(); }, refuses("a list"));
  EXPECT_THAT([&] { field["c"].text(); }, refuses("a[1].c is null, but must be a string"));
  EXPECT_THAT([&] { field["d"]["e"].flag(); }, refuses("a[1].d.e is missing"));
}

TEST(JsonField, AWholeNumberIsExactOrRefused) {
  const JsonField file = file_of(
      R"({"real": 64.0, "odd": 9007199254740993, "huge": 18446744073709551615, "far": 1e30})");
  EXPECT_EQ(file["real"].whole(0), 64);
  EXPECT_EQ(file["odd"].whole(0, INT64_MAX), 9007199254740993);
  for (const char* key : {"huge", "far"})
    EXPECT_THAT([&] { file[key].whole(INT64_MIN, INT64_MAX); }, refuses(key, "a whole number"));
}

TEST(JsonField, AMemberThatNobodyAskedForCanBeRefused) {
  const JsonField file = file_of(R"({"a": {"b": 1, "c": 2}})");
  file["a"]["b"];
  EXPECT_THAT([&] { file.refuse_unknown_members(); }, refuses("a.c is no field"));
  file["a"]["c"];
  EXPECT_NO_THROW(file.refuse_unknown_members());
}

}  // namespace
}  // namespace stagecraft::test
