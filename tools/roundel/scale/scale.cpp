#include "roundel/scale/scale.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "base/map_each.hpp"
#include "data/formats/strings.hpp"
#include "roundel/common/format.hpp"
#include "roundel/scale/prediction.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {
namespace {

struct Quantity {
  double number = -1;
  std::string unit;
};

Quantity split_quantity(std::string_view text) {
  text = data::trimmed(text);
  Quantity quantity;
  const char* end = text.data() + text.size();
  quantity.unit = data::trimmed({std::from_chars(text.data(), end, quantity.number).ptr, end});
  if (!(quantity.number < 1e15)) quantity.number = -1;
  return quantity;
}

using OrderedJson = nlohmann::ordered_json;

std::vector<RunRecord> read_earlier_runs(const std::vector<std::string>& folders) {
  std::vector<RunRecord> runs;
  for (const std::string& folder : folders) {
    const RunRecord& run = runs.emplace_back(read_run(folder));
    if (run.is_script) {
      throw data::InputError(folder, "is a Python script's run, which has no buckets to replay");
    }
    if (!(run.finished().last.samples_per_s > 0)) {
      throw data::InputError(folder + "/summary.json", "has no throughput: the run made no steps");
    }
    if (run.setting("model") != runs.front().setting("model")) {
      throw data::InputError(folder, "trained another model than " + folders.front());
    }
  }
  std::ranges::stable_sort(runs, {}, [](const RunRecord& run) { return run.finished().ranks; });
  return runs;
}

/// Speed-up and efficiency are relative to `first`.
OrderedJson scaling_row(const RunSummary& first, int nodes, int ranks, double batch,
                        double samples_per_s) {
  const double speed_up = samples_per_s / first.last.samples_per_s;
  return {{"nodes", nodes},
          {"ranks", ranks},
          {"global_batch", std::llround(batch)},
          {"samples_per_s", samples_per_s},
          {"speed_up", speed_up},
          {"efficiency", speed_up * first.ranks / ranks}};
}

OrderedJson measured_rows(const std::vector<RunRecord>& runs) {
  return map_each(runs, [&](const RunRecord& run) {
    const RunSummary& summary = run.finished();
    OrderedJson row = scaling_row(runs.front().finished(), summary.nodes, summary.ranks,
                                  summary.global_batch, summary.last.samples_per_s);
    row["verdict"] = {{"limit", summary.limit.empty() ? "unknown" : summary.limit},
                      {"text", summary.verdict}};
    return row;
  });
}

OrderedJson predicted_rows(const RunSummary& first, const Forecast& forecast) {
  return map_each(forecast.predictions, [&](const Prediction& prediction) {
    OrderedJson row = scaling_row(first, prediction.nodes, prediction.ranks,
                                  prediction.global_batch, prediction.samples_per_s);
    row["step_ms"] = prediction.step.total_ms;
    row["link_ms"] = prediction.step.exposed_ms;
    return row;
  });
}

std::string scaling_table(const OrderedJson& results) {
  TextRows rows{
      {"", "nodes", "ranks", "global batch", "samples/s", "speed-up", "efficiency", "limit"}};
  for (const char* kind : {"measured", "predicted"}) {
    for (const OrderedJson& row : results[kind]) {
      const auto number = [&](const char* name) { return row[name].get<double>(); };
      rows.push_back({kind, format_number(number("nodes")), format_number(number("ranks")),
                      format_number(number("global_batch")), format_number(number("samples_per_s")),
                      fmt::format("{:.2f}x", number("speed_up")),
                      fmt::format("{:.0f}%", 100 * number("efficiency")),
                      row.contains("verdict") ? row["verdict"]["limit"].get<std::string>()
                                              : fmt::format("the link adds {} ms a step",
                                                            format_number(number("link_ms")))});
    }
  }
  return text_table(rows, "<>>>>>><");
}

void print_results(const OrderedJson& results, const std::vector<RunRecord>& runs,
                   std::ostream& out) {
  out << escape_controls(runs.front().setting("model")) << ", relative to "
      << counted(runs.front().finished().ranks, "rank") << ":\n"
      << scaling_table(results) << "\n";
  for (const RunRecord& run : runs) {
    const RunSummary& summary = run.finished();
    out << counted(summary.ranks, "rank") << ": "
        << (summary.verdict.empty() ? "The run gave no verdict." : escape_controls(summary.verdict))
        << "\n";
  }
}

void print_assumptions(const Forecast& forecast, std::ostream& out) {
  const Cluster& cluster = forecast.cluster;
  out << fmt::format(
      "\nPredictions are not measurements. They replay the buckets of the run on {}, with its\n"
      "batch on each rank, over {:g} Gbit/s a node with a latency of {:g} us, {} a spare core.\n",
      counted(forecast.base_ranks, "rank"), cluster.link_bytes_per_s * 8e-9,
      1e3 * cluster.latency_ms, cluster.has_spare_core ? "with" : "without");
  for (const std::string& caveat : forecast.caveats) out << caveat << "\n";
}

}  // namespace

double parse_rate(const std::string& flag, const std::string& text) {
  const Quantity rate = split_quantity(text);
  const std::map<std::string, double> prefixes{{"k", 1e3},    {"m", 1e6},     {"g", 1e9},
                                               {"t", 1e12},   {"ki", 0x1p10}, {"mi", 0x1p20},
                                               {"gi", 0x1p30}};
  // Only its case tells a byte from a bit, so "gb/s", which may mean either, is refused.
  const std::map<std::string, double> units{{"B/s", 1},     {"Bps", 1},     {"bit/s", 0.125},
                                            {"bit", 0.125}, {"b/s", 0.125}, {"bps", 0.125},
                                            {"bE", 0.125}};
  const std::size_t cut = std::min(rate.unit.find_first_of("bB"), rate.unit.size());
  const auto prefix = prefixes.find(data::lower_case(rate.unit.substr(0, cut)));
  const auto unit = units.find(rate.unit.substr(cut));
  const bool is_unclear = rate.unit.ends_with("b/s") && rate.unit == data::lower_case(rate.unit);
  if (rate.number < 1e-6 || prefix == prefixes.end() || unit == units.end() || is_unclear) {
    throw data::InputError(flag,
                           data::quoted_excerpt(text) + " is not a rate such as 1Gbit/s or 10GB/s");
  }
  return rate.number * prefix->second * unit->second;
}

double parse_latency(const std::string& flag, const std::string& text) {
  const Quantity time = split_quantity(text);
  const std::map<std::string, double> units{{"ns", 1e-6},      {"us", 1e-3}, {"\u00B5s", 1e-3},
                                            {"\u03BCs", 1e-3}, {"ms", 1},    {"s", 1e3}};
  if (time.number == 0 && time.unit.empty()) return 0;
  const auto unit = units.find(time.unit);
  if (time.number < 0 || unit == units.end()) {
    throw data::InputError(flag, data::quoted_excerpt(text) + " is not a time such as 50us or 2ms");
  }
  return time.number * unit->second;
}

int run_scale(const ScaleArguments& arguments, std::ostream& out) {
  // Parse these first, so that a typing error shows before the runs and not after them.
  Cluster cluster;
  if (!arguments.link.empty()) cluster.link_bytes_per_s = parse_rate("--link", arguments.link);
  cluster.latency_ms = parse_latency("--latency", arguments.latency);
  cluster.core_bytes_per_s = parse_rate("--core-rate", arguments.core_rate);
  cluster.ranks_per_node = arguments.ranks_per_node;
  cluster.has_spare_core = arguments.spare_core;
  if (!arguments.from.empty() && !arguments.train_flags.empty()) {
    throw data::InputError("--from", "trains nothing, so it takes no flags after --");
  }

  const ScaleRuns outcome = arguments.from.empty() ? train_at_each_count(arguments)
                                                   : ScaleRuns{read_earlier_runs(arguments.from)};
  const std::vector<RunRecord>& runs = outcome.finished;
  if (runs.empty()) return outcome.status;
  OrderedJson results = {{"model", runs.front().setting("model")},
                         {"complete", outcome.status == 0},
                         {"measured", measured_rows(runs)},
                         {"predicted", OrderedJson::array()}};
  std::optional<Forecast> predicted;
  if (!arguments.link.empty() && outcome.status == 0) {
    predicted = forecast(runs, cluster, arguments.nodes);
    results["predicted"] = predicted_rows(runs.front().finished(), *predicted);
    results["assumptions"] = {{"replayed_ranks", predicted->base_ranks},
                              {"link_bytes_per_s", cluster.link_bytes_per_s},
                              {"latency_ms", cluster.latency_ms},
                              {"core_bytes_per_s", cluster.core_bytes_per_s},
                              {"spare_core", predicted->cluster.has_spare_core},
                              {"caveats", predicted->caveats}};
  }
  if (arguments.json) {
    out << results.dump(-1, ' ', true, OrderedJson::error_handler_t::replace) << "\n";
  } else {
    print_results(results, runs, out);
    if (predicted) print_assumptions(*predicted, out);
  }
  return outcome.status;
}

}  // namespace roundel::tool
