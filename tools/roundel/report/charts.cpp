#include "roundel/report/charts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/map_each.hpp"
#include "roundel/common/format.hpp"
#include "roundel/report/assets.hpp"

namespace roundel::tool {
namespace {

constexpr std::size_t curve_bins = 400;
constexpr std::size_t max_dots = 40;

class Axis {
 public:
  /// Covers the range with about `ticks` round values.
  Axis(double low, double high, int ticks, double min_spacing = 1e-30) {
    if (high - low <= 1e-4 * std::abs(high)) high += high == 0 ? 1 : 0.1 * std::abs(high);
    const double rough = std::max((high - low) / ticks, min_spacing);
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    for (const double factor : {10, 5, 2, 1}) {
      if (factor * decade >= rough) spacing_ = factor * decade;
    }
    low_ = std::floor(low / spacing_) * spacing_;
    high_ = std::ceil(high / spacing_) * spacing_;
  }

  void end_at(double high) { high_ = std::max(high, low_ + spacing_); }
  double percent(double value) const { return 100 * (value - low_) / (high_ - low_); }

  std::vector<double> ticks() const {
    std::vector<double> values;
    for (double index = std::round(low_ / spacing_); percent(index * spacing_) < 100.01; ++index) {
      values.push_back(index * spacing_ + 0.0);
    }
    return values;
  }

  std::string label(double value) const {
    if (value == 0) return "0";
    if (high_ >= 1e6 && high_ < 1e9) return fmt::format("{:g}M", value / 1e6);
    if (high_ >= 1e4 && high_ < 1e6) return fmt::format("{:g}k", value / 1e3);
    return fmt::format("{:g}", value);
  }

 private:
  double low_, high_, spacing_ = 1;
};

/// `marks` are drawn in a square of 100, from the top left.
std::string plot(const Axis& x_axis, const Axis& y_axis, const char* x_label,
                 const std::string& title, const std::string& marks) {
  std::string ticks;
  for (const double tick : y_axis.ticks()) {
    ticks += fmt::format(html::y_tick, 100 - y_axis.percent(tick), y_axis.label(tick));
  }
  for (const double tick : x_axis.ticks()) {
    ticks += fmt::format(html::x_tick, x_axis.percent(tick), x_axis.label(tick));
  }
  return fmt::format(html::plot, escape_html(title), ticks, x_label, marks);
}

std::string draw_curve(const Curve& curve, const Axis& x_axis, const Axis& y_axis) {
  const std::vector<CurvePoint> points = downsample(curve.points, curve_bins);
  const auto has_value = [&](std::size_t at) {
    return at < points.size() && std::isfinite(points[at].y);
  };
  std::string line, dots;
  for (std::size_t at = 0; at < points.size(); ++at) {
    if (!has_value(at)) continue;
    const std::string place = fmt::format("{:.2f} {:.2f}", x_axis.percent(points[at].x),
                                          100 - y_axis.percent(points[at].y));
    const bool continues = at > 0 && has_value(at - 1);
    line += (continues ? "L" : "M") + place;
    if (points.size() <= max_dots || (!continues && !has_value(at + 1))) dots += "M" + place + "h0";
  }
  return fmt::format(html::curve, curve.style, line, dots, escape_html(curve.label));
}

}  // namespace

std::string escape_html(std::string_view text) {
  static const std::map<char, const char*> entities{
      {'&', "&amp;"}, {'<', "&lt;"}, {'>', "&gt;"}, {'"', "&quot;"}, {'\'', "&#39;"}};
  std::string safe;
  for (const char letter : escape_controls(text)) {
    const auto entity = entities.find(letter);
    safe += entity == entities.end() ? std::string_view(&letter, 1) : entity->second;
  }
  return safe;
}

std::vector<CurvePoint> downsample(const std::vector<CurvePoint>& points, std::size_t bins) {
  if (points.size() <= 2 * bins) return points;
  std::vector<CurvePoint> kept;
  for (std::size_t bin = 0; bin < bins; ++bin) {
    const std::size_t begin = points.size() * bin / bins, end = points.size() * (bin + 1) / bins;
    std::size_t lowest = begin, highest = begin, gap = end - 1;
    for (std::size_t at = begin; at < end; ++at) {
      if (std::isnan(points[at].y)) gap = at;
      if (std::isnan(points[lowest].y) || points[at].y < points[lowest].y) lowest = at;
      if (std::isnan(points[highest].y) || points[at].y > points[highest].y) highest = at;
    }
    for (const std::size_t at : std::set{lowest, highest, gap, end - 1}) kept.push_back(points[at]);
  }
  return kept;
}

std::string draw_table(const TextRows& rows, std::string_view alignments,
                       const std::vector<std::string>& tags) {
  std::string table;
  for (std::size_t row = 0; row < rows.size(); ++row) {
    std::string cells;
    for (std::size_t column = 0; column < alignments.size(); ++column) {
      const bool is_tag = row > 0 && column == 1 && !tags.empty();
      cells += fmt::format(html::cell, row == 0 ? "th" : "td",
                           alignments[column] == '<' ? "text" : "figure",
                           is_tag ? tags[row - 1] : escape_html(rows[row][column]));
    }
    table += fmt::format(html::element, "tr", cells);
  }
  return fmt::format(html::table, "", table);
}

std::string draw_lines(const LineChart& chart) {
  double low = chart.from_zero ? 0 : absent, high = absent, last_step = 0;
  std::string legend;
  bool has_line = false;
  for (const Curve& curve : chart.curves) {
    std::size_t values = 0;
    for (const CurvePoint& point : curve.points) {
      low = std::fmin(low, point.y);
      high = std::fmax(high, point.y);
      last_step = std::max(last_step, point.x);
      if (std::isfinite(point.y)) ++values;
    }
    has_line |= values > 1;
    if (values == 0 || curve.label.empty() || !curve.is_in_legend) continue;
    legend += fmt::format(html::curve_legend, curve.style, escape_html(curve.label));
  }
  if (!has_line) return {};
  Axis x_axis(0, last_step, 5, 1);
  x_axis.end_at(last_step);
  const Axis y_axis(low, high, 5);
  std::string marks;
  for (const double step : chart.resumptions) {
    if (step <= last_step) marks += fmt::format(html::resume_mark, x_axis.percent(step));
  }
  if (!marks.empty()) legend += fmt::format(html::curve_legend, "resumed", "resumed");
  for (const Curve& curve : chart.curves) marks += draw_curve(curve, x_axis, y_axis);
  return fmt::format(html::card, escape_html(chart.title), "legend", legend,
                     plot(x_axis, y_axis, "step", chart.title, marks));
}

std::string draw_rank_columns(const std::vector<RankPhases>& ranks) {
  auto tops = map_each(ranks, [](const RankPhases& rank) { return total_of(rank.phase_ms); });
  const auto count = static_cast<double>(ranks.size());
  Axis x_axis(0, count, 6, 1);
  x_axis.end_at(count);
  const Axis y_axis(0, tops.empty() ? 0 : std::ranges::max(tops), 4);
  // Each phase is painted over the taller ones, so that no seams show between them.
  std::string marks;
  for (std::size_t phase = phase_names.size(); phase-- > 0;) {
    std::string outline;
    for (std::size_t at = 0; at < ranks.size(); ++at) {
      outline += fmt::format("V{:.1f}H{:.3f}", 100 - y_axis.percent(tops[at]),
                             x_axis.percent(static_cast<double>(at + 1)));
      tops[at] -= ranks[at].phase_ms[phase];
    }
    marks += fmt::format(html::area, phase_names[phase], outline);
  }
  return plot(x_axis, y_axis, "rank", "Milliseconds of a step, by rank", marks);
}

}  // namespace roundel::tool
