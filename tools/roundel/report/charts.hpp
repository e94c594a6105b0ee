// Draws tables, and charts as inline SVG. Marks stretch with the window and text keeps its size.
// The colours come from style.css, and stay apart for readers who confuse red and green.
#pragma once

#include <string>
#include <vector>

#include "roundel/common/format.hpp"
#include "roundel/common/run_record.hpp"

namespace roundel::tool {

struct CurvePoint {
  double x, y;  ///< An absent y breaks the curve.
};

struct Curve {
  std::string label;
  std::string style;  ///< These are CSS classes.
  std::vector<CurvePoint> points;
  bool is_in_legend = true;
};

struct LineChart {
  std::string title;
  bool from_zero = false;
  std::vector<Curve> curves = {};
  std::vector<double> resumptions = {};
};

/// Escapes text for use between tags and in a quoted attribute.
std::string escape_html(std::string_view text);

/// Keeps at most four points of each of `bins` ranges: the lowest, the highest, the last and a gap.
/// So a spike stays visible however long the run.
std::vector<CurvePoint> downsample(const std::vector<CurvePoint>& points, std::size_t bins);

/// The first row is the heading, and `alignments` has a '<' or a '>' for each column. If there are
/// `tags`, each is markup that replaces the second cell of a row below the heading.
std::string draw_table(const TextRows& rows, std::string_view alignments,
                       const std::vector<std::string>& tags = {});

/// Returns "" unless some curve has two points, since a chart of one dot shows nothing.
std::string draw_lines(const LineChart& chart);
/// Draws a stacked column for each rank, which suits hundreds of ranks.
std::string draw_rank_columns(const std::vector<RankPhases>& ranks);

}  // namespace roundel::tool
