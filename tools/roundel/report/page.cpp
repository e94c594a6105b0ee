// Builds the page from the fragments in fragments.html.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/map_each.hpp"
#include "roundel/common/format.hpp"
#include "roundel/report/assets.hpp"
#include "roundel/report/charts.hpp"
#include "roundel/report/report.hpp"

namespace roundel::tool {
namespace {

using Runs = std::vector<RunRecord>;

constexpr std::array run_letters{"A", "B"};
constexpr std::array run_styles{"first", "second"};
constexpr std::size_t max_rank_rows = 32;
constexpr std::size_t busiest_ranks_shown = 5;

/// Returns "" for a run that is alone on the page.
std::string run_tag(const Runs& runs, std::size_t index) {
  if (runs.size() == 1) return "";
  return fmt::format(html::run_tag, run_styles[index], run_letters[index]);
}

std::string describe_job(const RunRecord& run) {
  std::string text = run.setting("model");
  const auto add = [&](const std::string& part) {
    if (!part.empty()) text += (text.empty() ? "" : " · ") + part;
  };
  add(run.setting("script"));
  if (run.summary) {
    add(counted(run.summary->ranks, "rank") + " on " + counted(run.summary->nodes, "node"));
    const double batch = run.summary->global_batch;
    if (std::isfinite(batch)) add("global batch " + format_number(batch));
  }
  add(run.setting("device"));
  add(run.setting("dtype"));
  return text;
}

std::string learning_card(const RunRecord& run) {
  if (!run.summary || run.summary->learning_warning.empty()) return "";
  return fmt::format(html::verdict_card, "warning", "The model may not have learnt",
                     fmt::format(html::paragraph, escape_html(run.summary->learning_warning)));
}

std::string verdict_card(const RunRecord& run) {
  const std::map<std::string, std::string> headings{{"none", "No limit found"},
                                                    {"slow_rank", "Limited by a slow rank"},
                                                    {"loader", "Limited by the loader"},
                                                    {"link", "Limited by the link"},
                                                    {"small_batch", "Limited by a small batch"},
                                                    {"cores", "Limited by too few cores"}};
  const std::string limit = run.summary ? run.summary->limit : "";
  const auto heading = headings.find(limit);
  const bool is_known = heading != headings.end();
  const char* style = !is_known ? "unknown" : limit == "none" ? "unlimited" : "limited";
  const std::string title = is_known      ? "Speed: " + heading->second
                            : run.summary ? "Speed: No verdict"
                                          : "Unfinished";
  std::string text =
      run.summary ? fmt::format(html::paragraph, escape_html(run.summary->verdict)) : "";
  for (const std::string& note : run.notes) text += fmt::format(html::note, escape_html(note));
  return fmt::format(html::verdict_card, style, title, text);
}

std::string tiles(const RunRecord& run) {
  std::string all;
  const auto add = [&](const char* name, double value, const char* unit) {
    if (std::isfinite(value)) all += fmt::format(html::tile, name, format_number(value), unit);
  };
  const Metrics last = run.latest();
  add("Tokens a second", last.tokens_per_s, "");
  add("Samples a second", last.samples_per_s, "");
  add("Validation perplexity", last.val_perplexity, "");
  if (std::isnan(last.val_perplexity)) add("Training perplexity", last.train_perplexity, "");
  add("Validation accuracy", 100 * last.val_accuracy, "%");
  if (std::isnan(last.val_accuracy)) add("Training loss", last.train_loss, "");
  add("Steps", last.step, "");
  const bool is_long = last.seconds >= 7200;
  add("Training time", is_long ? last.seconds / 3600 : last.seconds, is_long ? "h" : "s");
  if (run.summary) {
    add("Exchanged a step", run.summary->exchanged_bytes / 1e6, "MB");
    add("Peak memory a rank", run.summary->peak_rss_mib, "MiB");
  }
  return fmt::format(html::group, "tiles", all);
}

std::string phase_bar(const std::string& label, const PhaseTimes& phase_ms, double longest) {
  std::string bar;
  for (std::size_t phase = 0; phase < phase_ms.size(); ++phase) {
    bar += fmt::format(html::phase_segment, phase_names[phase], 100 * phase_ms[phase] / longest,
                       format_number(phase_ms[phase]));
  }
  return fmt::format(html::phase_bar, label, bar, format_number(total_of(phase_ms)));
}

double longest_step(const Runs& runs) {
  double longest = 0;
  for (const RunRecord& run : runs) {
    if (!run.summary) continue;
    longest = std::max(longest, total_of(run.summary->mean_phases().value_or(PhaseTimes{})));
    for (const RankPhases& rank : run.summary->by_rank) {
      longest = std::max(longest, total_of(rank.phase_ms));
    }
  }
  return longest;
}

/// The bars of both runs share a scale.
std::string phases_card(const Runs& runs, std::size_t index) {
  const std::optional<RunSummary>& summary = runs[index].summary;
  const std::optional<PhaseTimes> mean = summary ? summary->mean_phases() : std::nullopt;
  if (!summary || !mean) return "";
  std::string legend, overview, bars;
  for (std::size_t phase = 0; phase < mean->size(); ++phase) {
    legend += fmt::format(html::phase_legend, phase_names[phase], (*mean)[phase]);
  }
  std::vector<RankPhases> ranks = summary->by_rank;
  if (ranks.size() > max_rank_rows) {
    overview = draw_rank_columns(ranks) +
               fmt::format(html::note, "Milliseconds. The ranks that work longest on their own:");
    std::ranges::stable_sort(ranks, std::greater(), [](const RankPhases& rank) {
      return rank.phase_ms[data_phase] + rank.phase_ms[compute_phase] + rank.phase_ms[update_phase];
    });
    ranks.resize(busiest_ranks_shown);
  }
  const double longest = longest_step(runs);
  if (ranks.empty()) bars = phase_bar("rank 0, median", *mean, longest);
  for (const RankPhases& rank : ranks) {
    const std::string host = summary->nodes > 1 ? escape_html(rank.host) : "";
    bars += phase_bar(fmt::format(html::rank_label, rank.rank, host), rank.phase_ms, longest);
  }
  return fmt::format(html::card, run_tag(runs, index) + "Where a step goes", "legend", legend,
                     overview + fmt::format(html::group, "ranks", bars));
}

std::vector<CurvePoint> points_of(const std::vector<Metrics>& series, double Metrics::*field,
                                  double factor) {
  return map_each(series, [&](const Metrics& line) {
    return CurvePoint{line.step, factor * line.*field};
  });
}

std::string curve_card(const Runs& runs, LineChart chart, double Metrics::*training,
                       double Metrics::*validation = nullptr, double factor = 1) {
  const bool is_alone = runs.size() == 1;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const RunRecord& run = runs[index];
    const std::string letter = is_alone ? "" : run_letters[index];
    const std::string style = run_styles[index];
    // Use the finer series: a small data set logs more epochs than lines of steps.
    const auto& finest = run.steps.size() >= run.epochs.size() ? run.steps : run.epochs;
    chart.curves.push_back({validation != nullptr ? letter + " training" : letter, style,
                            points_of(finest, training, factor)});
    if (validation != nullptr) {
      chart.curves.push_back({letter + " validation", is_alone ? "second" : style + " dashed",
                              points_of(run.epochs, validation, factor)});
    }
    if (run.summary && run.summary->resumed_from > 0) {
      chart.resumptions.push_back(run.summary->resumed_from);
    }
  }
  return draw_lines(chart);
}

std::string curve_cards(const Runs& runs) {
  const bool counts_tokens = std::ranges::all_of(
      runs, [](const RunRecord& run) { return std::isfinite(run.latest().tokens_per_s); });
  const std::string cards =
      curve_card(runs, {"Loss", true}, &Metrics::train_loss, &Metrics::val_loss) +
      curve_card(runs, {"Accuracy, %", false}, &Metrics::train_accuracy, &Metrics::val_accuracy,
                 100) +
      (counts_tokens ? curve_card(runs, {"Perplexity", true}, &Metrics::train_perplexity,
                                  &Metrics::val_perplexity) +
                           curve_card(runs, {"Throughput, tokens/s", true}, &Metrics::tokens_per_s)
                     : curve_card(runs, {"Throughput, samples/s", true}, &Metrics::samples_per_s)) +
      curve_card(runs, {"Learning rate", true}, &Metrics::learning_rate);
  return fmt::format(html::group, "charts", cards);
}

std::string table_card(const char* title, const char* remark, const TextRows& rows) {
  std::string table;
  for (const auto& row : rows) {
    std::string cells;
    for (const std::string& cell : row) {
      cells += fmt::format(html::element, &row == &rows.front() ? "th" : "td", escape_html(cell));
    }
    table += fmt::format(html::element, "tr", cells);
  }
  return fmt::format(html::card, title, "faint", remark,
                     fmt::format(html::element, "table", table));
}

std::string comparison_cards(const RunComparison& comparison) {
  std::string tables;
  if (!comparison.phases.empty()) {
    tables += table_card("Phases", comparison.basis, comparison.phases);
  }
  if (!comparison.settings.empty()) {
    tables += table_card("Settings that differ", "", comparison.settings);
  }
  const std::string text = fmt::format(html::paragraph, escape_html(comparison.sentences));
  return fmt::format(html::verdict_card, "first", "From A to B", text) +
         fmt::format(html::group, "charts", tables);
}

std::string settings_card(const Runs& runs, std::size_t index) {
  std::string list;
  for (const auto& [name, value] : runs[index].settings) {
    list += fmt::format(html::setting, escape_html(name), escape_html(value));
  }
  return list.empty() ? "" : fmt::format(html::settings_card, run_tag(runs, index), list);
}

}  // namespace

std::string report_page(const Runs& runs) {
  std::string title, body;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const RunRecord& run = runs[index];
    title += (index > 0 ? " and " : "") + escape_html(run.folder);
    body += fmt::format(html::run_header, runs.size() == 1 ? "h1" : "h2", run_tag(runs, index),
                        escape_html(run.folder), escape_html(describe_job(run)));
    body += learning_card(run) + verdict_card(run) + tiles(run) + "\n";
  }
  if (runs.size() == 2) {
    body = fmt::format(html::comparison_header, run_tag(runs, 0), escape_html(runs[0].folder),
                       run_tag(runs, 1), escape_html(runs[1].folder)) +
           comparison_cards(compare_runs(runs[0], runs[1])) + "\n" + body;
  }
  for (std::size_t index = 0; index < runs.size(); ++index) body += phases_card(runs, index) + "\n";
  body += curve_cards(runs) + "\n";
  for (std::size_t index = 0; index < runs.size(); ++index) body += settings_card(runs, index);
  return fmt::format(html::page, title, html::style, body, ROUNDEL_VERSION);
}

}  // namespace roundel::tool
