#include "roundel/report/charts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "roundel/common/wording.hpp"

namespace roundel::tool {
namespace {

constexpr std::size_t bins_in_a_curve = 400;
constexpr std::size_t most_dots = 40;

class Axis {
 public:
  /// About `ticks` round values that cover the range.
  Axis(double low, double high, int ticks, double least_spacing = 1e-30) {
    if (high - low <= 1e-4 * std::abs(high)) high += high == 0 ? 1 : 0.1 * std::abs(high);
    const double rough = std::max((high - low) / ticks, least_spacing);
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
std::string plot(const Axis& across, const Axis& up, const char* across_name,
                 const std::string& title, const std::string& marks) {
  std::string svg =
      fmt::format(R"(<div class="plot"><svg role="img" aria-label="{}">)", html_text(title));
  for (const double tick : up.ticks()) {
    svg += fmt::format(R"(<line class="grid" x2="100%" y1="{0:.2f}%" y2="{0:.2f}%"/>)"
                       R"(<text x="-7" y="{0:.2f}%" dy="4" text-anchor="end">{1}</text>)",
                       100 - up.percent(tick), up.label(tick));
  }
  for (const double tick : across.ticks()) {
    svg += fmt::format(R"(<text x="{:.2f}%" y="100%" dy="17" text-anchor="middle">{}</text>)",
                       across.percent(tick), across.label(tick));
  }
  return svg + fmt::format(R"(<text x="50%" y="100%" dy="32" text-anchor="middle">{}</text>)"
                           R"(<svg viewBox="0 0 100 100" preserveAspectRatio="none">{}</svg>)"
                           "</svg></div>",
                           across_name, marks);
}

std::string draw_curve(const Curve& curve, const Axis& across, const Axis& up) {
  const std::vector<CurvePoint> points = thinned(curve.points, bins_in_a_curve);
  const auto has_value = [&](std::size_t at) {
    return at < points.size() && std::isfinite(points[at].y);
  };
  std::string line, dots;
  for (std::size_t at = 0; at < points.size(); ++at) {
    if (!has_value(at)) continue;
    const std::string place =
        fmt::format("{:.2f} {:.2f}", across.percent(points[at].x), 100 - up.percent(points[at].y));
    const bool continues = at > 0 && has_value(at - 1);
    line += (continues ? "L" : "M") + place;
    if (points.size() <= most_dots || (!continues && !has_value(at + 1)))
      dots += "M" + place + "h0";
  }
  return fmt::format(R"(<path class="curve {0}" d="{1}"/><path class="curve dots {0}" d="{2}"/>)",
                     curve.style, line, dots);
}

}  // namespace

std::vector<CurvePoint> thinned(const std::vector<CurvePoint>& points, std::size_t bins) {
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

std::string draw_lines(const LineChart& chart) {
  double low = chart.from_zero ? 0 : absent, high = absent, last_step = 0;
  std::string legend;
  for (const Curve& curve : chart.curves) {
    bool has_values = false;
    for (const CurvePoint& point : curve.points) {
      low = std::fmin(low, point.y);
      high = std::fmax(high, point.y);
      last_step = std::max(last_step, point.x);
      has_values |= std::isfinite(point.y);
    }
    if (!has_values || curve.label.empty()) continue;
    legend += fmt::format(R"(<span><i class="stroke {}"></i>{}</span>)", curve.style,
                          html_text(curve.label));
  }
  if (std::isnan(high)) return {};
  Axis across(0, last_step, 5, 1);
  across.end_at(last_step);
  const Axis up(low, high, 5);
  std::string marks;
  for (const double step : chart.resumptions) {
    if (step > last_step) continue;
    marks +=
        fmt::format(R"(<path class="curve resumed" d="M{:.2f} 0V100"/>)", across.percent(step));
  }
  if (!marks.empty()) legend += R"(<span><i class="stroke resumed"></i>resumed</span>)";
  for (const Curve& curve : chart.curves) marks += draw_curve(curve, across, up);
  return fmt::format(R"(<section><header><h2>{}</h2><p class="legend">{}</p></header>{}</section>)",
                     html_text(chart.title), legend, plot(across, up, "step", chart.title, marks));
}

std::string draw_rank_columns(const std::vector<RankSplit>& ranks) {
  double longest = 0;
  std::vector<double> tops;
  for (const RankSplit& rank : ranks)
    longest = std::max(longest, tops.emplace_back(total_of(rank.split)));
  const auto count = static_cast<double>(ranks.size());
  Axis across(0, count, 6, 1);
  across.end_at(count);
  const Axis up(0, longest, 4);
  // Each phase is painted over the taller ones, so that no seams show between them.
  std::string marks;
  for (std::size_t phase = phase_names.size(); phase-- > 0;) {
    marks += fmt::format(R"(<path class="area {}" d="M0 100)", phase_names[phase]);
    for (std::size_t at = 0; at < ranks.size(); ++at) {
      marks += fmt::format("V{:.1f}H{:.3f}", 100 - up.percent(tops[at]),
                           across.percent(static_cast<double>(at + 1)));
      tops[at] -= ranks[at].split[phase];
    }
    marks += R"(V100Z"/>)";
  }
  return plot(across, up, "rank", "Milliseconds of a step, by rank", marks);
}

}  // namespace roundel::tool
