// `roundel eval`: scores a saved model on labelled data, on any number of ranks.
#pragma once

#include <optional>
#include <string>

#include "roundel/context.hpp"
#include "roundel/predict/predict.hpp"

namespace roundel::tool {

struct EvalArguments : ModelArguments {
  std::optional<std::string> data;  ///< Without it, the run's own validation data is scored.
  bool json = false;
  std::optional<std::string> out;
  int batch_size = 32;
  std::optional<std::string> loss;
  // These are as in train.
  std::optional<std::string> image_dir;
  std::optional<std::string> image_column;
  std::optional<std::string> label_columns;
};

/// Every rank must call it. Returns the exit status, having printed any error once.
int run_eval(Context& context, const EvalArguments& arguments);

}  // namespace roundel::tool
