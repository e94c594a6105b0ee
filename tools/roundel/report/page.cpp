// Builds the page from the fragments in fragments.html.
#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <functional>

#include "base/map_each.hpp"
#include "roundel/common/format.hpp"
#include "roundel/report/assets.hpp"
#include "roundel/report/charts.hpp"
#include "roundel/report/comparison.hpp"
#include "roundel/report/ranking.hpp"
#include "roundel/report/report.hpp"

namespace roundel::tool {
namespace {

using Runs = std::vector<RunRecord>;

constexpr std::array run_colours{"first", "second", "third",   "fourth",
                                 "fifth", "sixth",  "seventh", "eighth"};
constexpr std::string_view no_colour = "trailing";
constexpr std::size_t max_rank_rows = 32;
constexpr std::size_t busiest_ranks_shown = 5;
constexpr std::size_t max_open_runs = 4;

/// A run, and how the page marks it. A run that is alone has neither letters nor a tag.
struct ShownRun {
  const RunRecord& record;
  const std::optional<Evaluation>& evaluation;
  std::string letters = {}, tag = {};
  std::string style = run_colours[0];
};

using ShownRuns = std::vector<ShownRun>;

/// If the colours do not suffice, the runs at the top of `order` get them, and the rest are grey.
void mark_runs(ShownRuns& runs, const std::vector<std::size_t>& order) {
  for (std::size_t place = 0; place < order.size(); ++place) {
    ShownRun& run = runs[order[place]];
    const std::size_t colour = runs.size() > run_colours.size() ? place : order[place];
    run.style = colour < run_colours.size() ? run_colours[colour] : no_colour;
    run.letters = run_letters(order[place]);
    run.tag = fmt::format(html::run_tag, run.style, run.letters);
  }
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
  const auto add = [&](const std::string& name, double value, const char* unit) {
    if (std::isfinite(value)) all += fmt::format(html::tile, name, format_number(value), unit);
  };
  const Metrics last = run.latest();
  add("Tokens a second", last.tokens_per_s, "");
  add("Samples a second", last.samples_per_s, "");
  for (const ScoreKind& kind : score_kinds) {
    const bool is_validated = std::isfinite(last.validation.*kind.field);
    const double value = (is_validated ? last.validation : last.training).*kind.field;
    add(fmt::format("{} {}", is_validated ? "Validation" : "Training", kind.name),
        kind.is_share ? 100 * value : value, kind.is_share ? "%" : "");
  }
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

/// The bars of all runs share a scale, on which `longest` fills the card.
std::string phases_card(const ShownRun& run, double longest) {
  const std::optional<RunSummary>& summary = run.record.summary;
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
  if (ranks.empty()) bars = phase_bar("rank 0, median", *mean, longest);
  for (const RankPhases& rank : ranks) {
    const std::string host = summary->nodes > 1 ? escape_html(rank.host) : "";
    bars += phase_bar(fmt::format(html::rank_label, rank.rank, host), rank.phase_ms, longest);
  }
  return fmt::format(html::card, run.tag + "Where a step goes", "legend", legend,
                     overview + fmt::format(html::group, "ranks", bars));
}

using Figure = std::function<double(const Metrics&)>;

/// Draws the `training` figure of each run at every line of its log, and the `validation` figure
/// after every epoch. Either may be null.
std::string curve_card(const ShownRuns& runs, LineChart chart, const Figure& training,
                       const Figure& validation = nullptr) {
  const bool has_both = training && validation;
  for (const ShownRun& shown : runs) {
    const RunRecord& run = shown.record;
    const auto add = [&](const std::vector<Metrics>& lines, const Figure& figure, const char* part,
                         const std::string& style) {
      const auto point = [&](const Metrics& line) { return CurvePoint{line.step, figure(line)}; };
      chart.curves.push_back({shown.letters + (has_both ? part : ""), style, map_each(lines, point),
                              shown.style != no_colour});
    };
    // Use the finer series: a small data set logs more epochs than lines of steps.
    const auto& finest = run.steps.size() >= run.epochs.size() ? run.steps : run.epochs;
    if (training) add(finest, training, " training", shown.style);
    if (validation) {
      add(run.epochs, validation, " validation",
          runs.size() == 1 ? "second" : shown.style + (has_both ? " dashed" : ""));
    }
    if (run.summary && run.summary->resumed_from > 0) {
      chart.resumptions.push_back(run.summary->resumed_from);
    }
  }
  // The grey curves are drawn first, so that they lie below the others.
  std::ranges::stable_sort(chart.curves, {}, &Curve::is_in_legend);
  return draw_lines(chart);
}

std::string score_cards(const ShownRuns& runs, const ScoreKind& kind) {
  const auto figure = [&](Scores Metrics::*part) -> Figure {
    return
        [=](const Metrics& line) { return (kind.is_share ? 100 : 1) * (line.*part).*kind.field; };
  };
  const Figure training = figure(&Metrics::training), validation = figure(&Metrics::validation);
  std::string name = std::string(kind.name) + (kind.is_share ? ", %" : "");
  // With many runs, one chart could not keep twice as many curves apart.
  if (runs.size() > 2) {
    return curve_card(runs, {"Training " + name}, training) +
           curve_card(runs, {"Validation " + name}, nullptr, validation);
  }
  name[0] = static_cast<char>(std::toupper(name[0]));
  return curve_card(runs, {name, !kind.is_share}, training, validation);
}

std::string curve_cards(const ShownRuns& runs) {
  std::string cards;
  for (const ScoreKind& kind : score_kinds) cards += score_cards(runs, kind);
  const bool counts_tokens = std::ranges::all_of(
      runs, [](const ShownRun& run) { return std::isfinite(run.record.latest().tokens_per_s); });
  cards += counts_tokens
               ? curve_card(runs, {"Throughput, tokens/s", true}, &Metrics::tokens_per_s)
               : curve_card(runs, {"Throughput, samples/s", true}, &Metrics::samples_per_s);
  cards += curve_card(runs, {"Learning rate", true}, &Metrics::learning_rate);
  if (!cards.empty()) return fmt::format(html::group, "charts", cards) + "\n";
  const bool could_log_more = std::ranges::any_of(runs, [](const ShownRun& run) {
    return !run.record.is_script && run.record.latest().step > 1 &&
           !(run.record.steps.empty() && run.record.epochs.empty());
  });
  if (!could_log_more) return "";
  return fmt::format(html::note,
                     "Too few steps were logged to draw curves. With --log-every 1, train logs "
                     "every step.");
}

std::string differing_settings_card(const TextRows& settings) {
  if (settings.empty()) return "";
  return fmt::format(html::card, "Settings that differ", "faint", "",
                     draw_table(settings, std::string(settings[0].size(), '<')));
}

std::string comparison_cards(const RunComparison& comparison) {
  std::string tables;
  if (!comparison.phases.empty()) {
    tables += fmt::format(html::card, "Phases", "faint", comparison.basis,
                          draw_table(comparison.phases, "<>>>"));
  }
  const std::string text = fmt::format(html::paragraph, escape_html(comparison.sentences));
  return fmt::format(html::verdict_card, "first", "From A to B", text) +
         fmt::format(html::group, "charts", tables + differing_settings_card(comparison.settings));
}

std::string ranking_cards(const ShownRuns& runs, const Ranking& ranking) {
  const auto tags = map_each(ranking.order, [&](std::size_t index) { return runs[index].tag; });
  std::string cautions;
  for (const std::string& caution : ranking.cautions) {
    cautions += fmt::format(html::paragraph, escape_html(caution));
  }
  return fmt::format(html::card, ranking.title, "faint", "",
                     draw_table(ranking.rows, ranking.alignments, tags)) +
         (cautions.empty() ? "" : fmt::format(html::verdict_card, "warning", "Caution", cautions));
}

std::string settings_card(const ShownRun& run) {
  std::string list;
  for (const auto& [name, value] : run.record.settings) {
    list += fmt::format(html::setting, escape_html(name), escape_html(value));
  }
  return list.empty() ? "" : fmt::format(html::settings_card, run.tag, list);
}

std::string overview_cards(const RunRecord& run) {
  return learning_card(run) + verdict_card(run) + tiles(run) + "\n";
}

std::string single_run_body(const ShownRuns& runs, double longest) {
  const ShownRun& run = runs[0];
  return fmt::format(html::run_header, escape_html(run.record.folder),
                     escape_html(describe_job(run.record))) +
         overview_cards(run.record) + phases_card(run, longest) + curve_cards(runs) +
         evaluation_cards(run.record, run.evaluation) + settings_card(run);
}

std::string comparison_body(ShownRuns runs, const Ranking& ranking, double longest) {
  mark_runs(runs, ranking.order);
  std::string body = fmt::format(html::element, "h1", fmt::format("{} runs", runs.size())) +
                     ranking_cards(runs, ranking);
  body += runs.size() == 2 ? comparison_cards(compare_runs(runs[0].record, runs[1].record))
                           : differing_settings_card(ranking.settings_apart);
  body += curve_cards(runs);
  for (const ShownRun& run : runs) {
    body += fmt::format(html::run_details, runs.size() <= max_open_runs ? " open" : "", run.tag,
                        escape_html(run.record.folder), escape_html(describe_job(run.record)),
                        overview_cards(run.record) + phases_card(run, longest) +
                            evaluation_cards(run.record, run.evaluation) + settings_card(run));
  }
  return body;
}

}  // namespace

std::string report_page(const Runs& runs,
                        const std::vector<std::optional<Evaluation>>& evaluations) {
  ShownRuns shown;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    shown.push_back({runs[index], evaluations[index]});
  }
  const double longest = longest_step(runs);
  const std::string title = describe_list(map_each(runs, [](auto& run) { return run.folder; }), 3);
  return fmt::format(html::page, escape_html(title), html::style,
                     runs.size() == 1 ? single_run_body(shown, longest)
                                      : comparison_body(shown, rank_runs(runs), longest),
                     ROUNDEL_VERSION);
}

}  // namespace roundel::tool
