// `roundel predict`: gives a saved model's answers for image files.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace roundel::tool {

struct ModelArguments {
  std::string weights;
  // These override or complete what the model's file says of itself.
  std::optional<std::string> model;
  std::optional<int> image_size;
  std::optional<std::string> class_list;
  std::optional<std::string> encoding;  ///< It applies to the class list, and to labels.
};

struct PredictArguments : ModelArguments {
  std::vector<std::string> images;  ///< These may be files and folders.
  int top = 5;
  bool json = false;
  bool csv = false;
};

/// Throws data::InputError; for images that cannot be read, only after classifying the others.
/// Throws data::SystemError at once.
void run_predict(const PredictArguments& arguments, std::ostream& results, std::ostream& warnings);

}  // namespace roundel::tool
