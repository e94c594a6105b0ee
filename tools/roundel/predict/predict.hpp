// `roundel predict`: classifies image files with a saved model.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace roundel::tool {

/// These flags override or complete what the model's file says of itself.
struct ModelOverrides {
  std::optional<std::string> model;
  std::optional<int> image_size;
  std::optional<std::string> class_list;
  std::optional<std::string> encoding;  ///< It applies to the class list.
};

struct PredictArguments {
  std::string weights;
  std::vector<std::string> images;  ///< These may be files and folders.
  ModelOverrides overrides;
  int top = 5;
  bool json = false;
};

/// Throws data::InputError; for images that cannot be read, only after classifying the others.
/// Throws data::SystemError at once.
void run_predict(const PredictArguments& arguments, std::ostream& results, std::ostream& warnings);

}  // namespace roundel::tool
