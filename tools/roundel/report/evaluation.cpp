#include "roundel/report/evaluation.hpp"

#include <fmt/core.h>

#include <filesystem>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "roundel/common/format.hpp"
#include "roundel/common/json_fields.hpp"
#include "roundel/common/run_record.hpp"

namespace roundel::tool {
namespace {

Figures read_figures(const Fields& fields) {
  Figures figures;
  for (const FigureKind& kind : figure_kinds) {
    if (fields.find(kind.key) != nullptr) figures[kind.key] = fields.number(kind.key);
  }
  return figures;
}

std::vector<std::vector<std::int64_t>> read_confusion(const Fields& fields, std::size_t classes) {
  const auto refuse = [&] {
    fields.refuse(fmt::format(
        "\"confusion\" must be {0} rows of {0} counts, as there are {0} classes", classes));
  };
  std::vector<std::vector<std::int64_t>> rows;
  for (const Fields::Json& row : fields.array("confusion")) {
    if (!row.is_array() || row.size() != classes) refuse();
    std::vector<std::int64_t>& counts = rows.emplace_back();
    for (const Fields::Json& count : row) {
      // The limit keeps the sum of a row from overflowing.
      if (!count.is_number_unsigned() || count.get<double>() > 1e12) refuse();
      counts.push_back(count.get<std::int64_t>());
    }
  }
  if (!rows.empty() && rows.size() != classes) refuse();
  return rows;
}

Mistake read_mistake(const Fields& fields) {
  const Fields::Json* sample = fields.find("sample");
  Mistake mistake{
      sample != nullptr && sample->is_number() ? "sample " + sample->dump() : fields.text("sample"),
      fields.text("label"),
      fields.text("predicted"),
      fields.number("probability"),
      fields.number("loss"),
      fields.text("picture")};
  constexpr const char* base64 =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
  if (mistake.picture.find_first_not_of(base64) != std::string::npos)
    fields.refuse("\"picture\" is not base64");
  return mistake;
}

}  // namespace

std::optional<Evaluation> read_evaluation(const std::string& folder) {
  const std::string path = std::filesystem::path(folder) / evaluation_file;
  if (!data::path_exists(path)) return std::nullopt;
  const Fields::Json json = parse_json(data::read_text(path, 1 << 30), path);
  const Fields fields(json, path);
  Evaluation evaluation;
  evaluation.data = fields.text("data");
  evaluation.loss_function = fields.text("loss_function");
  evaluation.step = fields.number("step");
  evaluation.figures = read_figures(fields);
  evaluation.classes = fields.texts("classes");
  evaluation.confusion = read_confusion(fields, evaluation.classes.size());
  for (const Fields& one : fields.list("by_class")) {
    evaluation.by_class.push_back({one.text("name"), read_figures(one)});
  }
  for (const Fields& one : fields.list("mistakes"))
    evaluation.mistakes.push_back(read_mistake(one));
  return evaluation;
}

std::string evaluation_advice(const RunRecord& run, const std::optional<Evaluation>& evaluation) {
  const Metrics last = run.latest();
  const std::string command = "roundel eval " + data::shell_quoted(run.folder) +
                              (std::isfinite(last.validation.loss) ? "" : " DATA");
  if (evaluation && evaluation->step < last.step) {
    return fmt::format(
        "The evaluation is of step {}, but the run has reached step {}. `{}` renews it.",
        format_number(evaluation->step), format_number(last.step), command);
  }
  const auto is_of_images = [](const Scores& scores) {
    return std::isnan(scores.perplexity) &&
           (std::isfinite(scores.accuracy) || std::isfinite(scores.rmse));
  };
  if (evaluation || !run.summary || !(is_of_images(last.training) || is_of_images(last.validation)))
    return "";
  const bool has_one_label = std::isnan(last.training.f1) && std::isnan(last.training.rmse);
  return fmt::format("`{}` adds {}the figures by class and the worst mistakes to the report.",
                     command, has_one_label ? "the confusion matrix, " : "");
}

}  // namespace roundel::tool
