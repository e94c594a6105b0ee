// Draws an evaluation: its figures, the confusion matrix, the table by class and the worst
// mistakes.
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <set>
#include <span>

#include "base/counts.hpp"
#include "roundel/report/assets.hpp"
#include "roundel/report/charts.hpp"
#include "roundel/report/evaluation.hpp"

namespace roundel::tool {
namespace {

constexpr std::size_t max_large_cell_classes = 4;
constexpr std::size_t max_matrix_classes = 20;
constexpr std::size_t max_confusions_listed = 10;
constexpr std::size_t max_class_rows = 20;
constexpr std::size_t max_folded_class_rows = 5000;
/// Text stays readable on a colour of this strength, in percent.
constexpr double strongest_colour = 65;

std::string format_figure(const FigureKind& kind, const Figures& figures) {
  const auto found = figures.find(kind.key);
  if (found == figures.end()) return "-";
  return kind.is_share ? fmt::format("{:.1f}%", 100 * found->second) : format_number(found->second);
}

std::string figure_tiles(const Figures& figures) {
  std::string all;
  for (const FigureKind& kind : figure_kinds) {
    const std::string text = format_figure(kind, figures);
    if (text == "-" || (text == "0" && std::string_view(kind.key) == "corrupt")) continue;
    std::string name = kind.name;
    name[0] = static_cast<char>(std::toupper(name[0]));
    all += fmt::format(html::tile, name, text, "");
  }
  return fmt::format(html::group, "tiles", all);
}

class ConfusionMatrix {
 public:
  explicit ConfusionMatrix(const Evaluation& evaluation)
      : names_(evaluation.classes), counts_(evaluation.confusion) {
    for (std::size_t truth = 0; truth < counts_.size(); ++truth) {
      totals_.push_back(std::reduce(counts_[truth].begin(), counts_[truth].end()));
      for (std::size_t guess = 0; guess < counts_.size(); ++guess) {
        if (guess != truth && counts_[truth][guess] > 0) confusions_.push_back({truth, guess});
      }
    }
    std::ranges::stable_sort(confusions_, std::greater(),
                             [&](Cell cell) { return counts_[cell.truth][cell.guess]; });
  }

  /// A matrix of many classes could not be read, so only a part is drawn, and a list is added.
  std::string cards() const {
    if (counts_.empty()) return "";
    if (counts_.size() <= max_matrix_classes) {
      std::vector<std::size_t> all(counts_.size());
      std::iota(all.begin(), all.end(), 0);
      return fmt::format(html::card, "Confusion matrix", "faint", "", draw(all));
    }
    if (confusions_.empty()) {
      return fmt::format(html::card, "Confusion matrix", "faint", "",
                         fmt::format(html::paragraph, "No class was taken for another."));
    }
    const std::vector<std::size_t> shown = most_confused_classes();
    const std::string remark = fmt::format("the {} most confused of {} classes", shown.size(),
                                           grouped(std::ssize(counts_)));
    return fmt::format(html::card, "Confusion matrix", "faint", remark, draw(shown)) +
           fmt::format(html::card, "Commonest confusions", "faint", "", list_confusions());
  }

  bool is_wide() const { return counts_.size() > max_matrix_classes / 2; }

 private:
  struct Cell {
    std::size_t truth, guess;
  };

  double share_of(std::int64_t count, std::size_t truth) const {
    return count == 0 ? 0 : static_cast<double>(count) / static_cast<double>(totals_[truth]);
  }

  /// Takes both classes of each confusion from the commonest on, so that pairs lie side by side.
  std::vector<std::size_t> most_confused_classes() const {
    std::vector<std::size_t> shown;
    std::set<std::size_t> taken;
    for (const Cell cell : confusions_) {
      const std::size_t added = 2 - taken.count(cell.truth) - taken.count(cell.guess);
      if (shown.size() + added > max_matrix_classes) break;
      for (const std::size_t index : {cell.truth, cell.guess}) {
        if (taken.insert(index).second) shown.push_back(index);
      }
    }
    return shown;
  }

  /// A cell's colour follows its share of the row. Mistakes have a scale of their own, on which the
  /// largest is full, or they would be too pale to see.
  std::string draw(const std::vector<std::size_t>& shown) const {
    const bool is_part = shown.size() < counts_.size();
    double full_mistake = 0.1;
    for (const std::size_t truth : shown) {
      for (const std::size_t guess : shown) {
        if (guess != truth)
          full_mistake = std::max(full_mistake, share_of(counts_[truth][guess], truth));
      }
    }
    std::string cells = html::matrix_corner;
    for (const std::size_t guess : shown) {
      cells += fmt::format(html::matrix_heading, "col", escape_html(names_[guess]));
    }
    if (is_part) cells += fmt::format(html::matrix_heading, "col", "(all others)");
    std::string rows = fmt::format(html::element, "tr", cells);
    for (const std::size_t truth : shown) {
      cells = fmt::format(html::matrix_heading, "row", escape_html(names_[truth]));
      std::int64_t rest = totals_[truth];
      for (const std::size_t guess : shown) {
        cells += draw_cell(guess == truth ? "right" : "wrong", truth, names_[guess],
                           counts_[truth][guess], guess == truth ? 1 : full_mistake);
        rest -= counts_[truth][guess];
      }
      if (is_part) cells += draw_cell("unknown", truth, "another class", rest, 1);
      rows += fmt::format(html::element, "tr", cells);
    }
    return fmt::format(html::table,
                       shown.size() <= max_large_cell_classes ? "matrix few" : "matrix", rows);
  }

  std::string draw_cell(const char* style, std::size_t truth, const std::string& guess,
                        std::int64_t count, double full_share) const {
    const double share = share_of(count, truth);
    const std::string tooltip = fmt::format("{} as {}: {} of {}, {:.1f}%", names_[truth], guess,
                                            grouped(count), grouped(totals_[truth]), 100 * share);
    return fmt::format(html::matrix_cell, style, strongest_colour * share / full_share,
                       escape_html(tooltip), count > 0 ? grouped(count) : "");
  }

  std::string list_confusions() const {
    TextRows rows{{"true", "predicted", "samples", "share of the class"}};
    for (const Cell cell :
         std::span(confusions_).first(std::min(confusions_.size(), max_confusions_listed))) {
      const std::int64_t count = counts_[cell.truth][cell.guess];
      rows.push_back({names_[cell.truth], names_[cell.guess], grouped(count),
                      fmt::format("{:.1f}%", 100 * share_of(count, cell.truth))});
    }
    return draw_table(rows, "<<>>");
  }

  const std::vector<std::string>& names_;
  const std::vector<std::vector<std::int64_t>>& counts_;
  std::vector<std::int64_t> totals_;  ///< The samples of each true class.
  std::vector<Cell> confusions_;      ///< The commonest comes first.
};

std::string class_table(std::span<const ClassFigures> classes, const char* heading) {
  TextRows rows{{heading}};
  for (const ClassFigures& one : classes) rows.push_back({one.name});
  for (const FigureKind& kind : figure_kinds) {
    const auto has_figure = [&](const ClassFigures& one) { return one.figures.contains(kind.key); };
    if (std::ranges::none_of(classes, has_figure)) continue;
    rows[0].emplace_back(kind.name);
    for (std::size_t row = 0; row < classes.size(); ++row) {
      rows[row + 1].push_back(format_figure(kind, classes[row].figures));
    }
  }
  return draw_table(rows, "<" + std::string(rows[0].size() - 1, '>'));
}

/// Of many classes, the worst are shown and the rest are folded away.
std::string class_card(const Evaluation& evaluation) {
  std::vector<ClassFigures> classes = evaluation.by_class;
  const bool is_regression = evaluation.loss_function == "mse";
  const char* title = is_regression ? "By output" : "By class";
  const char* heading = is_regression ? "output" : "class";
  if (classes.empty()) return "";
  if (classes.size() <= max_class_rows)
    return fmt::format(html::card, title, "faint", "", class_table(classes, heading));
  std::ranges::stable_sort(classes, {}, [&](const ClassFigures& one) {
    const auto score = one.figures.find(is_regression ? "r2" : "f1");
    return score == one.figures.end() ? HUGE_VAL : score->second;
  });
  const std::span<const ClassFigures> rest = std::span(classes).subspan(max_class_rows);
  const auto folded = rest.first(std::min(rest.size(), max_folded_class_rows));
  const std::string summary = fmt::format(
      "The {} {}", folded.size() < rest.size() ? "next" : "other", grouped(std::ssize(folded)));
  const std::string remark = fmt::format("the {} of {} with the lowest {}", max_class_rows,
                                         grouped(std::ssize(classes)), is_regression ? "R²" : "F1");
  return fmt::format(html::card, title, "faint", remark,
                     class_table(std::span(classes).first(max_class_rows), heading) +
                         fmt::format(html::folded, summary, class_table(folded, heading)));
}

std::string mistakes_card(const std::vector<Mistake>& mistakes) {
  std::string gallery;
  for (const Mistake& mistake : mistakes) {
    std::string figures = "loss " + format_number(mistake.loss);
    if (std::isfinite(mistake.probability))
      figures = fmt::format("{:.1f}% sure, {}", 100 * mistake.probability, figures);
    // The end of a path tells files apart, and the tooltip has all of it.
    const std::filesystem::path path = mistake.sample;
    const std::string name = path.parent_path().filename() / path.filename();
    gallery += fmt::format(
        html::mistake, mistake.picture.empty() ? "" : fmt::format(html::picture, mistake.picture),
        escape_html(mistake.label), escape_html(mistake.predicted), figures,
        escape_html(mistake.sample), escape_html(name));
  }
  if (gallery.empty()) return "";
  return fmt::format(html::card, "Worst mistakes", "faint", "",
                     fmt::format(html::group, "gallery", gallery));
}

}  // namespace

std::string evaluation_cards(const RunRecord& run, const std::optional<Evaluation>& evaluation) {
  const std::string advice = escape_html(evaluation_advice(run, evaluation));
  if (!evaluation) return advice.empty() ? "" : fmt::format(html::note, advice);
  const std::string step =
      std::isfinite(evaluation->step) ? " of step " + format_number(evaluation->step) : "";
  const ConfusionMatrix matrix(*evaluation);
  return fmt::format(html::verdict_card, advice.empty() ? "first" : "warning", "Evaluation" + step,
                     fmt::format(html::note, "On " + escape_html(evaluation->data)) +
                         (advice.empty() ? "" : fmt::format(html::paragraph, advice))) +
         figure_tiles(evaluation->figures) +
         fmt::format(html::group, matrix.is_wide() ? "cards" : "charts",
                     matrix.cards() + class_card(*evaluation)) +
         mistakes_card(evaluation->mistakes) + "\n";
}

}  // namespace roundel::tool
