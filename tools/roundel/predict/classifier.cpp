#include "roundel/predict/classifier.hpp"

#include <fmt/core.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <ostream>
#include <span>

#include "data/formats/paths.hpp"
#include "data/formats/printable.hpp"
#include "data/formats/text_file.hpp"
#include "data/vision/class_names.hpp"
#include "data/vision/image_set.hpp"
#include "models/models.hpp"
#include "train/checkpoint/stored_model.hpp"
#include "train/checkpoint/weights_file.hpp"

namespace roundel::tool {
namespace {

using data::InputError;

bool reads_images(const models::Model& model) { return !model.reads_dialogues(); }

std::string image_model_names() {
  std::string names;
  for (const models::Model& model : models::all_models()) {
    if (reads_images(model)) names += (names.empty() ? "" : ", ") + std::string(model.name);
  }
  return names;
}

const models::Model& image_model(const std::string& name, const std::string& subject) {
  const models::Model* model = models::find_model(name);
  if (model != nullptr && reads_images(*model)) return *model;
  throw InputError(subject, fmt::format("the model {} is none of those that classify images: {}",
                                        data::quoted_excerpt(name), image_model_names()));
}

/// Weights from elsewhere are taken to be for the data that the model is known for.
void assume_usual_input(const models::Model& model, train::ModelDescription& description) {
  if (!description.input) {
    description.input = model.usual.input;
    if (description.input->channels == 3) description.style = data::Framing::Style::photograph;
  }
  const bool is_colour = description.input->channels == 3;
  if (!description.type) {
    description.type = is_colour ? nn::SampleType::photo : nn::SampleType::pixel;
  }
  if (!description.style && !is_colour) description.style = data::Framing::Style::thumbnail;
}

bool can_be_made_from_image(const nn::Extent& input, nn::SampleType type) {
  if (type == nn::SampleType::pixel) return input.channels == 1 || input.channels == 3;
  return type == nn::SampleType::photo && input.channels == 3;
}

void softmax(std::span<float> values) {
  const float highest = *std::ranges::max_element(values);
  double sum = 0;
  for (float& value : values) sum += value = std::exp(value - highest);
  for (float& value : values) value = static_cast<float>(value / sum);
}

}  // namespace

Classifier::Classifier(const std::string& path, const ModelOverrides& overrides, int capacity,
                       std::ostream& messages) {
  if (data::is_named_like_image(path) && !data::is_folder(path)) {
    throw InputError(path, "is an image, but the model's file comes first");
  }
  const train::StoredModel stored = train::open_stored_model(
      path, overrides.model ? &image_model(*overrides.model, "--model") : nullptr);
  const models::Model& model = image_model(stored.model->name, stored.path);
  if (!stored.choice.empty()) messages << data::printable(stored.choice) << '\n';
  std::vector<std::string> warnings = stored.warnings;
  description_ = stored.description;
  assume_usual_input(model, description_);
  input_ = description_.input.value_or(input_);
  type_ = description_.type.value_or(type_);
  if (overrides.image_size) {
    input_ = data::sample_extent(
        "--image-size", {1, input_.channels, *overrides.image_size, *overrides.image_size});
  }
  if (!can_be_made_from_image(input_, type_)) {
    throw InputError(stored.path,
                     fmt::format("was trained on arrays of {}, and there is no telling how an "
                                 "image would become one",
                                 describe(input_)));
  }
  if (overrides.class_list) {
    description_.class_names =
        data::read_class_names(*overrides.class_list, overrides.encoding, &warnings);
    if (std::ssize(description_.class_names) != classes()) {
      throw InputError(*overrides.class_list,
                       fmt::format("names {} classes, but the model has {}",
                                   description_.class_names.size(), classes()));
    }
  }
  for (const std::string& warning : warnings) {
    messages << "warning: " << data::printable(warning) << '\n';
  }
  try {
    const nn::Graph graph = model.build({input_, classes()});
    const std::vector<float> weights = train::load_weights(stored.path, graph);
    kernels_ = nn::make_cpu_kernels(omp_get_max_threads());
    network_.emplace(*kernels_, graph, capacity).set_weights(weights);
  } catch (const nn::ShapeError& error) {
    throw InputError(
        overrides.image_size ? "--image-size" : stored.path,
        fmt::format("images of {} do not suit {}: {}", describe(input_), model.name, error.what()));
  }
}

const std::string* Classifier::name_of(int label) const {
  return label < std::ssize(description_.class_names) ? &description_.class_names[label] : nullptr;
}

data::Bytes Classifier::prepare(const std::string& image_path) const {
  const data::ImageSize size{input_.height, input_.width};
  const std::size_t area = size.area();
  const data::Bytes file = data::read_image_file(image_path);
  data::Bytes planes(3 * area);
  const auto image = data::open_image(file);
  // A checkpoint of Roundel 0.1.0 may not say its framing, which training chose by this rule.
  const bool is_small =
      std::max(image->size().height, image->size().width) <= data::longest_thumbnail;
  const data::Framing::Style style = description_.style.value_or(
      is_small ? data::Framing::Style::thumbnail : data::Framing::Style::photograph);
  data::frame_centre(*image, {size, style}, planes.data());
  if (input_.channels == 3) return planes;
  for (std::size_t at = 0; at < area; ++at) {
    // The luma of ITU-R 601, which leaves a grey image as it was.
    planes[at] =
        (299 * planes[at] + 587 * planes[area + at] + 114 * planes[2 * area + at] + 500) / 1000;
  }
  planes.resize(area);
  return planes;
}

std::vector<float> Classifier::probabilities(const data::Bytes& samples) {
  const std::size_t count = samples.size() / input_.count();
  if (count == 0) return {};
  const std::vector<std::int32_t> labels(count);
  const std::vector<std::int64_t> indices(count);
  std::vector<float> values = network_->logits({static_cast<int>(count), type_,
                                                reinterpret_cast<const std::byte*>(samples.data()),
                                                labels.data(), indices.data()});
  for (std::size_t row = 0; row < count; ++row) {
    softmax(std::span(values).subspan(row * classes(), classes()));
  }
  return values;
}

}  // namespace roundel::tool
