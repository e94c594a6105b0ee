#include "roundel/report/report_page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "roundel/common/text_table.hpp"
#include "roundel/common/wording.hpp"
#include "roundel/report/charts.hpp"
#include "roundel/report/report_style.hpp"
#include "roundel/report/run_comparison.hpp"

namespace roundel::tool {
namespace {

using Runs = std::vector<RunRecord>;

constexpr std::array run_letters{"A", "B"};
constexpr std::array run_styles{"first", "second"};
constexpr std::size_t most_rank_rows = 32;
constexpr std::size_t busiest_ranks_shown = 5;

/// Empty for a run that is alone on the page.
std::string run_tag(const Runs& runs, std::size_t index) {
  if (runs.size() == 1) return "";
  return fmt::format(R"(<span class="tag {}">{}</span>)", run_styles[index], run_letters[index]);
}

std::string describe_job(const RunRecord& run) {
  std::string text = run.setting("model");
  const auto add = [&](const std::string& part) {
    if (!part.empty()) text += (text.empty() ? "" : " · ") + part;
  };
  if (run.summary) {
    add(counted(run.summary->ranks, "rank") + " on " + counted(run.summary->nodes, "node"));
    add("global batch " + figure(run.summary->global_batch));
  }
  add(run.setting("device"));
  add(run.setting("dtype"));
  return text;
}

std::string learning_card(const RunRecord& run) {
  if (!run.summary || run.summary->learning_warning.empty()) return "";
  return R"(<section class="verdict warning"><h2>The model may not have learnt</h2><p>)" +
         html_text(run.summary->learning_warning) + "</p></section>";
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
  std::string html = fmt::format(R"(<section class="verdict {}"><h2>{}</h2>)",
                                 !is_known         ? "unknown"
                                 : limit == "none" ? "unlimited"
                                                   : "limited",
                                 is_known      ? "Speed: " + heading->second
                                 : run.summary ? "Speed: No verdict"
                                               : "Unfinished");
  if (run.summary) html += "<p>" + html_text(run.summary->verdict) + "</p>";
  for (const std::string& note : run.notes)
    html += R"(<p class="faint">)" + html_text(note) + "</p>";
  return html + "</section>";
}

std::string tiles(const RunRecord& run) {
  std::string html;
  const auto add = [&](const char* name, double value, const char* unit) {
    if (!std::isfinite(value)) return;
    html +=
        fmt::format(R"(<section><span class="faint">{}</span><b>{} <span>{}</span></b></section>)",
                    name, figure(value), unit);
  };
  const Measurement last = run.latest();
  add("Samples a second", last.samples_per_s, "");
  add("Validation accuracy", 100 * last.val_accuracy, "%");
  if (std::isnan(last.val_accuracy)) add("Training loss", last.train_loss, "");
  add("Steps", last.step, "");
  const bool is_long = last.seconds >= 7200;
  add("Training time", is_long ? last.seconds / 3600 : last.seconds, is_long ? "h" : "s");
  if (run.summary) {
    add("Exchanged a step", run.summary->exchanged_bytes / 1e6, "MB");
    add("Peak memory a rank", run.summary->peak_rss_mib, "MiB");
  }
  return R"(<div class="tiles">)" + html + "</div>";
}

std::string split_row(const std::string& label, const Split& split, double longest) {
  std::string bar;
  for (std::size_t phase = 0; phase < split.size(); ++phase) {
    bar += fmt::format(R"(<i class="{0}" style="width:{1:.2f}%" title="{0}: {2} ms"></i>)",
                       phase_names[phase], 100 * split[phase] / longest, figure(split[phase]));
  }
  return fmt::format(R"(<span>{}</span><span class="bar">{}</span><span>{} ms</span>)", label, bar,
                     figure(total_of(split)));
}

double longest_step(const Runs& runs) {
  double longest = 0;
  for (const RunRecord& run : runs) {
    if (!run.summary) continue;
    longest = std::max(longest, total_of(run.summary->mean_split().value_or(Split{})));
    for (const RankSplit& rank : run.summary->by_rank) {
      longest = std::max(longest, total_of(rank.split));
    }
  }
  return longest;
}

/// The bars of both runs share a scale.
std::string split_card(const Runs& runs, std::size_t index) {
  const std::optional<RunSummary>& summary = runs[index].summary;
  const std::optional<Split> mean = summary ? summary->mean_split() : std::nullopt;
  if (!summary || !mean) return "";
  std::string html = fmt::format(
      R"(<section><header><h2>{}Where a step goes</h2><p class="legend">)", run_tag(runs, index));
  for (std::size_t phase = 0; phase < mean->size(); ++phase) {
    html += fmt::format(R"(<span><i class="swatch {0}"></i>{0} {1:.2f} ms</span>)",
                        phase_names[phase], (*mean)[phase]);
  }
  html += "</p></header>";
  std::vector<RankSplit> ranks = summary->by_rank;
  if (ranks.size() > most_rank_rows) {
    html += draw_rank_columns(ranks);
    html += R"(<p class="faint">Milliseconds. The ranks that work longest on their own:</p>)";
    std::ranges::stable_sort(ranks, std::greater(), [](const RankSplit& rank) {
      return rank.split[data_phase] + rank.split[compute_phase] + rank.split[update_phase];
    });
    ranks.resize(busiest_ranks_shown);
  }
  const double longest = longest_step(runs);
  html += R"(<div class="ranks">)";
  if (ranks.empty()) html += split_row("rank 0, median", *mean, longest);
  for (const RankSplit& rank : ranks) {
    const std::string host = summary->nodes > 1 ? html_text(rank.host) : "";
    html += split_row(fmt::format(R"(rank {} <span class="faint">{}</span>)", rank.rank, host),
                      rank.split, longest);
  }
  return html + "</div></section>";
}

std::vector<CurvePoint> points_of(const std::vector<Measurement>& series,
                                  double Measurement::*field, double factor) {
  std::vector<CurvePoint> points;
  points.reserve(series.size());
  for (const Measurement& line : series) points.push_back({line.step, factor * line.*field});
  return points;
}

std::string curve_card(const Runs& runs, LineChart chart, double Measurement::*training,
                       double Measurement::*validation = nullptr, double factor = 1) {
  const bool is_alone = runs.size() == 1;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const RunRecord& run = runs[index];
    const std::string letter = is_alone ? "" : run_letters[index];
    const std::string style = run_styles[index];
    // Small data sets end many epochs between two lines of steps.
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
  using Line = Measurement;
  const auto chart = [](const char* title, bool from_zero) {
    return LineChart{title, from_zero, {}, {}};
  };
  return R"(<div class="charts">)" +
         curve_card(runs, chart("Loss", true), &Line::train_loss, &Line::val_loss) +
         curve_card(runs, chart("Accuracy, %", false), &Line::train_accuracy, &Line::val_accuracy,
                    100) +
         curve_card(runs, chart("Throughput, samples/s", true), &Line::samples_per_s) +
         curve_card(runs, chart("Learning rate", true), &Line::rate) + "</div>";
}

std::string table_card(const char* title, const char* remark, const TextRows& rows) {
  std::string html = fmt::format(
      R"(<section><header><h2>{}</h2><p class="faint">{}</p></header><table>)", title, remark);
  for (const auto& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row) {
      html += fmt::format("<{0}>{1}</{0}>", &row == &rows.front() ? "th" : "td", html_text(cell));
    }
    html += "</tr>";
  }
  return html + "</table></section>";
}

std::string comparison_cards(const RunComparison& comparison) {
  std::string html = fmt::format(
      R"(<section class="verdict first"><h2>From A to B</h2><p>{}</p></section><div class="charts">)",
      html_text(comparison.sentences));
  if (comparison.splits) {
    html += table_card("Phases", comparison.splits->basis, phase_rows(*comparison.splits));
  }
  if (!comparison.settings.empty()) {
    html += table_card("Settings that differ", "", setting_rows(comparison));
  }
  return html + "</div>";
}

std::string settings_card(const Runs& runs, std::size_t index) {
  if (runs[index].settings.empty()) return "";
  std::string html = fmt::format("<section><details><summary><b>{}Settings</b></summary><dl>",
                                 run_tag(runs, index));
  for (const auto& [name, value] : runs[index].settings) {
    html += fmt::format("<div><dt>{}</dt><dd>{}</dd></div>", html_text(name), html_text(value));
  }
  return html + "</dl></details></section>";
}

}  // namespace

std::string report_page(const Runs& runs) {
  std::string title, body;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const RunRecord& run = runs[index];
    title += (index > 0 ? " and " : "") + html_text(run.folder);
    body += fmt::format(R"(<header><{0}>{1}{2}</{0}><p class="faint">{3}</p></header>)",
                        runs.size() == 1 ? "h1" : "h2", run_tag(runs, index), html_text(run.folder),
                        html_text(describe_job(run)));
    body += learning_card(run) + verdict_card(run) + tiles(run) + "\n";
  }
  if (runs.size() == 2) {
    body = fmt::format("<h1>{}{} &nbsp;{}{}</h1>{}\n{}", run_tag(runs, 0),
                       html_text(runs[0].folder), run_tag(runs, 1), html_text(runs[1].folder),
                       comparison_cards(compare_runs(runs[0], runs[1])), body);
  }
  for (std::size_t index = 0; index < runs.size(); ++index) body += split_card(runs, index) + "\n";
  body += curve_cards(runs) + "\n";
  for (std::size_t index = 0; index < runs.size(); ++index) body += settings_card(runs, index);
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{} · Roundel</title><style>{}</style></head>
<body><main>{}
<footer class="faint">Made by roundel report {}</footer></main></body></html>
)",
                     title, report_style, body, ROUNDEL_VERSION);
}

}  // namespace roundel::tool
