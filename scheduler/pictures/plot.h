#pragma once

#include <string>
#include <vector>

#include "scheduler/pictures/svg.h"

namespace stagecraft {

// Line plots, side by side, with one legend.
struct Plot {
  struct Axis {
    std::string label;
    bool logarithmic = false;
    bool from_zero = false;     // on a linear axis
    std::vector<double> ticks;  // round values, if left empty
  };

  // Series with the same name have the same colour in all panels. A point that is not finite, or
  // not positive on a logarithmic axis, leaves a gap in the line.
  struct Series {
    std::string name;
    std::vector<Point> points;
    bool dashed = false;
  };

  struct Panel {
    std::string title;
    Axis x;
    Axis y;
    std::vector<Series> series;
  };

  std::string title;
  std::vector<Panel> panels;
  int columns = 3;  // the most panels in a row
};

std::string plot_svg(const Plot& plot);

}  // namespace stagecraft
