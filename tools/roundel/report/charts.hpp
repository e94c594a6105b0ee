// Charts as inline SVG. Marks stretch with the window and text keeps its size; colours come from
// the classes in report_style.hpp.
#pragma once

#include <string>
#include <vector>

#include "roundel/common/run_record.hpp"

namespace roundel::tool {

struct CurvePoint {
  double x, y;  ///< An absent y breaks the curve.
};

struct Curve {
  std::string label;
  std::string style;  ///< CSS classes.
  std::vector<CurvePoint> points;
};

struct LineChart {
  std::string title;
  bool from_zero = false;
  std::vector<Curve> curves;
  std::vector<double> resumptions;
};

/// At most four points for each of `bins` stretches: its lowest, its highest, its last and a gap.
/// So a spike stays visible however long the run.
std::vector<CurvePoint> thinned(const std::vector<CurvePoint>& points, std::size_t bins);

/// Empty if there is nothing to draw.
std::string draw_lines(const LineChart& chart);
/// A stacked column for each rank, which suits hundreds of them.
std::string draw_rank_columns(const std::vector<RankSplit>& ranks);

}  // namespace roundel::tool
