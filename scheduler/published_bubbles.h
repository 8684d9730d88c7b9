#pragma once

#include <string>
#include <vector>

#include "scheduler/schedules.h"

// The bubble rates in Tables 5 and 8 of "Zero Bubble Pipeline Parallelism" (arXiv 2401.10241), with
// the profiled times behind them. The authors' script efficiency.py, in
// sail-sg/zero-bubble-pipeline-parallelism, has the same times and the sizes of activations.
namespace stagecraft {

struct PublishedBubble {
  std::string schedule;
  ScheduleRequest request;
  double rate;  // 1 - work / span, to four decimals
};

struct PublishedSetting {
  int table;  // the number of the paper's table
  std::string model;
  std::vector<PublishedBubble> bubbles;
};

std::vector<PublishedSetting> published_bubbles();

}  // namespace stagecraft
