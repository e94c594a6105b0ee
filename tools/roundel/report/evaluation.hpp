// What `roundel eval` has left in a run's evaluation.json, and the part of the page that shows it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "roundel/common/run_record.hpp"

namespace roundel::tool {

/// The figures by their keys in the file. One that is null is left out.
using Figures = std::map<std::string, double>;

struct FigureKind {
  const char* key;
  const char* name;
  bool is_share;
};

/// Every figure that the whole evaluation or a class may have, in the order in which they are
/// shown.
inline constexpr std::array<FigureKind, 13> figure_kinds{{
    {"samples", "samples", false},
    {"corrupt", "corrupt samples", false},
    {"loss", "loss", false},
    {"accuracy", "accuracy", true},
    {"top5_accuracy", "top-5 accuracy", true},
    {"precision", "precision", true},
    {"recall", "recall", true},
    {"f1", "F1", true},
    {"average_precision", "average precision", true},
    {"mean_average_precision", "mean average precision", true},
    {"rmse", "RMSE", false},
    {"mae", "MAE", false},
    {"r2", "R²", false},
}};

struct ClassFigures {
  std::string name;
  Figures figures;
};

struct Mistake {
  std::string sample, label, predicted;
  double probability = absent, loss = absent;
  std::string picture;  ///< A JPEG in base64, which has been checked to be nothing else, or "".
};

struct Evaluation {
  std::string data, loss_function;
  double step = absent;
  Figures figures;
  std::vector<std::string> classes;
  /// A row for each true class and a column for each prediction, or nothing.
  std::vector<std::vector<std::int64_t>> confusion;
  std::vector<ClassFigures> by_class;
  std::vector<Mistake> mistakes;
};

/// Returns nothing if the run's folder has no evaluation. Throws InputError.
std::optional<Evaluation> read_evaluation(const std::string& folder);

/// Returns a sentence if the run lacks an evaluation that it could have, or has outgrown its own.
std::string evaluation_advice(const RunRecord& run, const std::optional<Evaluation>& evaluation);

/// Returns the markup for the evaluation, and for that advice.
std::string evaluation_cards(const RunRecord& run, const std::optional<Evaluation>& evaluation);

}  // namespace roundel::tool
