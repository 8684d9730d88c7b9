#include "scheduler/published_bubbles.h"

#include <array>
#include <span>

namespace stagecraft {
namespace {

struct Model {
  const char* name;
  int hidden;
  int heads;
  int layers;  // counting the embedding and the head as one each
};

constexpr Model k1_5B = {"1.5B", 2304, 24, 24};
constexpr Model k6_2B = {"6.2B", 4096, 32, 32};
constexpr Model k14_6B = {"14.6B", 5120, 40, 48};
constexpr Model k28_3B = {"28.3B", 6144, 48, 64};

struct Row {
  Model model;
  int ranks;
  int microbatches;
  double f, b, w, latency;  // in microseconds
  std::array<double, 6> rates;
};

// Times are for a whole rank.
constexpr std::array kTable5Schedules = {"1f1b", "interleaved", "zb-h1", "zb-h2", "zb-1p", "zb-2p"};
constexpr auto kTable5 = std::to_array<Row>({
    {k1_5B, 8, 24, 18522, 18086, 9337, 601, {0.2431, 0.1055, 0.1585, 0.1083, 0.1585, 0.0433}},
    {k1_5B, 8, 32, 18513, 18086, 9331, 626, {0.1985, 0.0818, 0.1242, 0.0837, 0.1242, 0.0039}},
    {k1_5B, 8, 64, 18546, 18097, 9321, 762, {0.1240, 0.0443, 0.0674, 0.0444, 0.0674, 0.0026}},
    {k6_2B, 8, 24, 29718, 29444, 19927, 527, {0.2347, 0.0808, 0.1323, 0.0698, 0.1323, 0.0029}},
    {k6_2B, 8, 32, 29802, 29428, 19530, 577, {0.1898, 0.0628, 0.1045, 0.0559, 0.1045, 0.0022}},
    {k6_2B, 8, 64, 29935, 29621, 19388, 535, {0.1091, 0.0320, 0.0554, 0.0294, 0.0554, 0.0010}},
    {k14_6B, 16, 48, 11347, 11248, 8132, 377, {0.2552, 0.1104, 0.1397, 0.0672, 0.1397, 0.0066}},
    {k14_6B, 16, 64, 11307, 11254, 8101, 379, {0.2082, 0.0852, 0.1088, 0.0516, 0.1088, 0.0054}},
    {k14_6B, 16, 128, 11325, 11308, 8109, 378, {0.1251, 0.0445, 0.0576, 0.0266, 0.0576, 0.0028}},
    {k28_3B, 32, 96, 10419, 10207, 7715, 408, {0.2646, 0.1493, 0.1421, 0.0641, 0.1421, 0.0038}},
    {k28_3B, 32, 128, 10408, 10204, 7703, 408, {0.2168, 0.1164, 0.1106, 0.0490, 0.1106, 0.0029}},
    {k28_3B, 32, 256, 10402, 10248, 7698, 460, {0.1352, 0.0624, 0.0594, 0.0257, 0.0594, 0.0018}},
});

// Times are for one of a rank's two chunks.
constexpr std::array kTable8Schedules = {"1f1b", "interleaved", "zb-h1", "zb-h2", "zb-v"};
constexpr auto kTable8 = std::to_array<Row>({
    {k6_2B, 16, 48, 14407, 14380, 9676, 1610, {0.2668, 0.1499, 0.1536, 0.0823, 0.0697}},
    {k6_2B, 16, 64, 14412, 14393, 9688, 1621, {0.2206, 0.1169, 0.1198, 0.0630, 0.0533}},
    {k6_2B, 16, 128, 14316, 14306, 9639, 1619, {0.1390, 0.0621, 0.0637, 0.0325, 0.0274}},
    {k14_6B, 24, 72, 6763, 6969, 5251, 755, {0.2699, 0.1519, 0.1439, 0.0628, 0.0638}},
    {k14_6B, 24, 96, 6783, 6984, 5259, 758, {0.2229, 0.1184, 0.1121, 0.0480, 0.0483}},
    {k14_6B, 24, 192, 6785, 6990, 5260, 770, {0.1403, 0.0630, 0.0595, 0.0247, 0.0250}},
    {k28_3B, 32, 96, 9458, 9748, 7288, 879, {0.2676, 0.1509, 0.1429, 0.0629, 0.0593}},
    {k28_3B, 32, 128, 9469, 9744, 7306, 892, {0.2204, 0.1177, 0.1111, 0.0478, 0.0451}},
    {k28_3B, 32, 256, 9447, 9644, 7193, 887, {0.1362, 0.0626, 0.0593, 0.0251, 0.0236}},
});

// The paper's interleaved schedule has one transformer block in each chunk.
ScheduleRequest request_of(const Row& row, int timed_chunks, const std::string& schedule) {
  constexpr int kSequence = 1024;
  int chunks = schedule == "zb-v" ? 2 : 1;
  if (schedule == "interleaved") chunks = row.model.layers / row.ranks;
  const double share = static_cast<double>(timed_chunks) / chunks;
  const StageCost cost = {row.f * share, row.b * share, row.w * share,
                          (34 * row.model.hidden + 5 * row.model.heads * kSequence) * share,
                          32 * row.model.hidden * share};
  return {row.ranks, row.microbatches, chunks, {{cost}, row.latency}};
}

}  // namespace

std::vector<PublishedSetting> published_bubbles() {
  std::vector<PublishedSetting> settings;
  const auto add = [&](int table, std::span<const Row> rows, std::span<const char* const> schedules,
                       int timed_chunks) {
    for (const Row& row : rows) {
      settings.push_back({table, row.model.name});
      for (std::size_t i = 0; i < schedules.size(); ++i) {
        settings.back().bubbles.push_back(
            {schedules[i], request_of(row, timed_chunks, schedules[i]), row.rates.at(i)});
      }
    }
  };
  add(5, kTable5, kTable5Schedules, 1);
  add(8, kTable8, kTable8Schedules, 2);
  return settings;
}

}  // namespace stagecraft
