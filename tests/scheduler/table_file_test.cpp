#include "scheduler/files/table_file.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "scheduler/schedules.h"
#include "tests/scheduler/random_table.h"
#include "tests/scheduler/support.h"

namespace stagecraft {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

std::string refusal(const std::string& text) {
  return test::refusal([&] { parse_table(text); });
}

std::string utf16(const std::string& text, bool big_endian) {
  std::string bytes = big_endian ? "\xFE\xFF" : "\xFF\xFE";
  for (const char c : text) bytes += big_endian ? std::string{'\0', c} : std::string{c, '\0'};
  return bytes;
}

TEST(TableFile, ReadsBAsEachSpellingMeansIt) {
  const auto second_op = [](const char* text) { return parse_table(text).rows[0][1].kind; };
  EXPECT_EQ(second_op("0F0,0B0"), OpKind::BW);
  EXPECT_EQ(second_op("0F0,0B0,0W0"), OpKind::B);
  EXPECT_EQ(second_op("0F0,0B0,0F1,0I1,0W1"), OpKind::BW);
  EXPECT_EQ(second_op("0F0,0BW0"), OpKind::BW);
}

TEST(TableFile, WritesPyTorchsCells) {
  const Table table = parse_table("0F0,0BW0\n1F0,1B0,1W0");
  EXPECT_EQ(format_table(table), "0F0,0B0\n1F0,1I0,1W0\n");
  EXPECT_EQ(format_table(table, TableFormat::ComputeComms),
            "0UNSHARD,0F0,0SEND_F0,0RECV_B0,0B0,0REDUCE_GRAD,0RESHARD\n"
            "1UNSHARD,1RECV_F0,1F0,1I0,1SEND_B0,1W0,1REDUCE_GRAD,1RESHARD\n");
}

TEST(TableFile, RoundTripsInEveryFormat) {
  std::vector<Table> tables;
  for (const std::string& name : schedule_names()) tables.push_back(make_schedule(name, {4, 5}));
  for (int seed = 0; seed < 100; ++seed)
    tables.push_back(random_table(seed, 1 + seed % 4, 7, 5, false));
  for (const Table& table : tables) {
    for (const auto format :
         {TableFormat::Compute, TableFormat::ComputeComms, TableFormat::Papers}) {
      const std::string text = format_table(table, format);
      EXPECT_TRUE(parse_table(text) == table) << text;
    }
  }
}

TEST(TableFile, ReadsWhatSpreadsheetsSave) {
  const std::string clean = "0F0,0F1,0B0,0B1\n1F0,1B0,1F1,1B1\n";
  for (const std::string& text : std::vector<std::string>{
           "\xEF\xBB\xBF" + clean, utf16(clean, false), utf16(clean, true),
           "0F0,0F1,0B0,0B1\r\n1F0,1B0,1F1,1B1", "0F0,0F1,0B0,0B1\r1F0,1B0,1F1,1B1\r",
           "sep=;\n0F0;(0F1;0B0)OVERLAP_F_B;0B1\n;1F0;1B0;1F1;1B1\n",
           "0F0\t0F1\t\t0B0\t0B1\n\t1F0\t1B0\t1F1\t1B1\n",
           "\"0F0\", \"(0F1; 0B0)OVERLAP_F_B\" ,\"0B1\"\n 1f0 ,1b0,\xC2\xA0 1 F 1,1b1,,\n",
           "\n,,,\n0F0,0F1,0B0,0B1\n,,,\n\n1F0,1B0,1F1,1B1\n\n",
           "1F1B on 2 ranks,,\n\"Saved, \"\"twice\"\"\"\n# 0F0 is first\n" + clean + "Total,8\n",
           "1F1B\n" + clean, "Zeitplan f\xFCr zwei (Windows-1252\n" + clean, clean + "\x1A",
           "\"two\nlines\",5\" disk\n" + clean,
           "rank,0,1,2,3\nRank 0,0F0,0F1,0B0,0B1\nRank 1:,1F0,1B0,1F1,1B1\n",
           "1,1F0,1B0,1F1,1B1\n0,0F0,0F1,0B0,0B1\n"}) {
    ASSERT_EQ(refusal(text), "") << text;
    EXPECT_TRUE(parse_table(text) == parse_table(clean)) << text;
  }
}

TEST(TableFile, RefusesUtf16WithNoMark) {
  for (const bool big_endian : {false, true}) {
    EXPECT_THAT(refusal(utf16("0F0,0B0", big_endian).substr(2)),
                HasSubstr("UTF-16 with no byte-order mark"));
  }
}

TEST(TableFile, ReadsAFileOfManyBlocks) {
  const Table table = make_schedule("1f1b", {4, 10'000});
  EXPECT_TRUE(parse_table(format_table(table)) == table);
}

TEST(TableFile, NamesTheFaultyCellAsTheFileHasIt) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"title\n\nrank 0,0F0,,0I0", "0I0 (row 3, column 4) lacks its weight gradient"},
      {"0F0,0F1,0B0", "0F1 (row 1, column 2) lacks its backward pass"},
      {"0F0,0B0,0B1", "0B1 (row 1, column 3) lacks its forward pass"},
      {"0F0,,0F0,0B0", "0F0 (row 1, column 3) repeats the work of 0F0 (row 1, column 1)"},
      {"0F0,0B0,0I0,0W0", "0I0 (row 1, column 3) repeats the work of 0B0 (row 1, column 2)"},
      {"0F0,0W0,0I0",
       "0W0 (row 1, column 2) comes before its input gradient, 0I0 (row 1, column 3)"},
      {"0F0\n0B0", "0B0 (row 2, column 1) is apart from its forward pass"},
      {"0F0,0F1,0B0,0B1\n1F0,1B0", "stage 1 has no ops for microbatch 1"},
      {"0F0,0B0\n1F0junk,1B0junk", "'1F0junk' (row 2, column 1) is not an op"},
      {"0F0,0B0\n1X0,1Y0", "'1X0' (row 2, column 1) is not an op"},
      {"0F0,0B0,oops", "'oops' (row 1, column 3) is not an op"},
      {"0F0,0B-1", "'0B-1' (row 1, column 2) is not an op"},
      {"0F1 0,0B10", "'0F1 0' (row 1, column 1) is not an op"},
      {"0F0,\"0B0", "quote in row 1, column 2"},
      {"0F0,0B0,0F2000000000", "'0F2000000000' (row 1, column 3) is past the limit"},
      {"0F0,99999999999999999999F0", "(row 1, column 2) is past the limit"},
      {"0F0,0B0,4000F4000", "4000F4000 (row 1, column 3) implies 4001 stages"},
      {"rank 0,0F0,0B0\nrank 0,1F0,1B0", "rows 1 and 2 have the same label"},
      {"0F0,0SEND_F0,0RECV_B0,0B0\n1RECV_F0,1F0,1B0", "1B0 (row 2, column 3) has no 1SEND_B0"},
      {"0F0,0SEND_F0,0B0,0RECV_B0\n1RECV_F0,1F0,1B0,1SEND_B0", "has no 0RECV_B0 before it"},
      {"0F0,0SEND_F0,0B0", "0SEND_F0 (row 1, column 2) follows no op"},
      {"\r\n\r\r\n0F0;;\t\"0B0\",x", "'x' (row 4, column 5) is not an op"},
      {"0F0,0B0,\"\"\"\"", "'\"' (row 1, column 3) is not an op"},
      {"a title only\n", "there are no ops"},
      {"PK\x03\x04", "save it as CSV"}};
  for (const auto& [text, message] : cases) EXPECT_THAT(refusal(text), HasSubstr(message));
}

TEST(TableFile, ShowsADeadlocksCycle) {
  const std::string message = refusal("0F0,0B0,0F1,0B1\n1F0,1F1,1B0,1B1\n2F0,2F1,2B0,2B1");
  EXPECT_THAT(message, HasSubstr("0B0 (row 1, column 2) waits for 1B0 (row 2, column 3), which "
                                 "stands behind 1F1 (row 2, column 2)"));
  EXPECT_THAT(message, HasSubstr("1F1 (row 2, column 2) waits for 0F1 (row 1, column 3)"));
  EXPECT_THAT(message, Not(HasSubstr("row 3")));
  EXPECT_THAT(refusal("1F0,0F0,1B0,0B0"), HasSubstr("1F0 (row 1, column 1) waits for 0F0"));
}

TEST(TableFile, NamesAFileThatCannotBeRead) {
  EXPECT_THAT(test::refusal([] { read_table("no/such.csv"); }),
              HasSubstr("no/such.csv: cannot open"));
  EXPECT_THAT(test::refusal([] { read_table("."); }), HasSubstr("folder"));
}

TEST(Validate, RefusesEveryDamagedTable) {
  std::mt19937 engine(1);
  for (int seed = 0; seed < 700; ++seed) {
    Table table = random_table(seed, 2 + seed % 3, 7, 5, seed % 2 == 0);
    const std::size_t rank = engine() % table.rows.size();
    std::vector<Op>& row = table.rows[rank];
    const auto cell = row.begin() + static_cast<int>(engine() % row.size());
    const Op op = *cell;
    const auto same_pair = [&](const Op& other) {
      return other.stage == op.stage && other.microbatch == op.microbatch;
    };
    switch (seed % 7) {
      case 0: row.erase(cell); break;
      case 1: row.push_back(op); break;
      case 2: ++cell->microbatch; break;
      case 3: --cell->stage; break;
      case 4:
        cell->kind = static_cast<OpKind>((static_cast<int>(op.kind) + 1 + engine() % 3) % 4);
        break;
      case 5:
        row.erase(cell);
        table.rows[(rank + 1) % table.rows.size()].push_back(op);
        break;
      default:
        std::swap(*std::ranges::find_if(row, same_pair),
                  *std::find_if(row.rbegin(), row.rend(), same_pair));
    }
    EXPECT_THAT(test::refusal([&] { validate(table); }), Not(IsEmpty())) << seed;
  }
}

}  // namespace
}  // namespace stagecraft
