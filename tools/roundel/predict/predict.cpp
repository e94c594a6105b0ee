#include "roundel/predict/predict.hpp"

#include <fmt/format.h>
#include <omp.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ostream>
#include <span>

#include "data/formats/strings.hpp"
#include "data/formats/text_file.hpp"
#include "data/vision/image_set.hpp"
#include "models/models.hpp"
#include "nn/network.hpp"
#include "roundel/train/input_error.hpp"
#include "train/checkpoint/stored_model.hpp"
#include "train/checkpoint/weights_file.hpp"

namespace roundel::tool {
namespace {

using data::InputError;

const models::Model& image_model(const std::string& name, const std::string& subject) {
  const models::Model* found = models::find_model(name);
  if (found != nullptr && found->task_name() == "classification") return *found;
  std::vector<std::string> names;
  for (const models::Model& model : models::all_models()) {
    if (model.task_name() == "classification") names.emplace_back(model.name);
  }
  throw InputError(subject, fmt::format("the model {} is none of those that classify images: {}",
                                        data::quoted_excerpt(name), fmt::join(names, ", ")));
}

bool can_be_made_from_image(const nn::SampleShape& input, nn::SampleType type) {
  if (type == nn::SampleType::pixel) return input.channels == 1 || input.channels == 3;
  return type == nn::SampleType::photo && input.channels == 3;
}

void softmax(std::span<float> values) {
  const float highest = *std::ranges::max_element(values);
  double sum = 0;
  for (float& value : values) sum += value = std::exp(value - highest);
  for (float& value : values) value = static_cast<float>(value / sum);
}

/// A saved model that classifies image files on the CPU. Failures are InputErrors.
class Classifier {
 public:
  /// `messages` is told which file of weights was taken.
  Classifier(const PredictArguments& arguments, int capacity, std::ostream& messages) {
    const std::string& path = arguments.weights;
    if (data::has_image_extension(path) && !data::is_folder(path)) {
      throw InputError(path, "is an image, but the model's file comes first");
    }
    const train::StoredModel stored = train::open_stored_model(
        path, arguments.model ? &image_model(*arguments.model, "--model") : nullptr);
    const models::Model& model = image_model(stored.model->name, stored.path);
    if (!stored.choice.empty()) messages << escape_controls(stored.choice) << '\n';
    std::vector<std::string> warnings = stored.warnings;
    description_ = stored.description;
    // Weights without metadata are assumed to take the model's default input.
    input_ = description_.input.value_or(model.usual.input);
    const bool is_colour = input_.channels == 3;
    type_ = description_.type.value_or(is_colour ? nn::SampleType::photo : nn::SampleType::pixel);
    if (is_colour && !description_.input) description_.style = data::Transform::Style::photograph;
    if (!is_colour && !description_.style) description_.style = data::Transform::Style::thumbnail;
    if (arguments.image_size) {
      input_ = data::sample_shape(
          "--image-size", {1, input_.channels, *arguments.image_size, *arguments.image_size});
    }
    if (!can_be_made_from_image(input_, type_)) {
      throw InputError(stored.path,
                       fmt::format("was trained on arrays of {}, and there is no telling how an "
                                   "image would become one",
                                   describe(input_)));
    }
    if (arguments.class_list) {
      description_.class_names =
          data::read_class_names(*arguments.class_list, arguments.encoding, &warnings);
      if (std::ssize(description_.class_names) != classes()) {
        throw InputError(*arguments.class_list,
                         fmt::format("names {} classes, but the model has {}",
                                     description_.class_names.size(), classes()));
      }
    }
    for (const std::string& warning : warnings) {
      messages << "warning: " << escape_controls(warning) << '\n';
    }
    try {
      const nn::Graph graph = model.build({input_, classes()});
      const std::vector<float> weights = train::load_weights(stored.path, graph);
      backend_ = nn::make_cpu_backend(omp_get_max_threads());
      network_.emplace(*backend_, graph, capacity, std::vector<nn::DeviceSpan<float>>{},
                       nn::WeightLayout::backend);
      network_->parameters().set_weights(weights);
    } catch (const nn::ShapeError& error) {
      throw InputError(arguments.image_size ? "--image-size" : stored.path,
                       fmt::format("images of {} do not suit {}: {}", describe(input_), model.name,
                                   error.what()));
    }
  }

  int classes() const { return description_.classes; }
  /// The list is empty if the classes have no names.
  const std::vector<std::string>& class_names() const { return description_.class_names; }

  /// Applies the model's evaluation transform to an image file. Throws BadImage or SystemError. Any
  /// thread may call it.
  data::Bytes preprocess(const std::string& image_path) const {
    const data::ImageSize size{input_.height, input_.width};
    const std::size_t area = size.area();
    const data::Bytes file = data::read_image_file(image_path);
    data::Bytes planes(3 * area);
    const auto image = data::open_image(file);
    // A checkpoint of Roundel 0.1.0 may not say its transform, which training chose by this rule.
    const bool is_small =
        std::max(image->size().height, image->size().width) <= data::max_thumbnail_side;
    const data::Transform::Style style = description_.style.value_or(
        is_small ? data::Transform::Style::thumbnail : data::Transform::Style::photograph);
    data::apply_eval_transform(*image, {size, style}, planes.data());
    if (input_.channels == 3) return planes;
    for (std::size_t at = 0; at < area; ++at) {
      // This is the luma of ITU-R 601, which leaves a grey image as it was.
      planes[at] =
          (299 * planes[at] + 587 * planes[area + at] + 114 * planes[2 * area + at] + 500) / 1000;
    }
    planes.resize(area);
    return planes;
  }

  /// Returns a row for each of up to `capacity` preprocessed images, which lie end to end.
  std::vector<float> probabilities(const data::Bytes& samples) {
    const std::size_t count = samples.size() / input_.count();
    if (count == 0) return {};
    const std::vector<std::int32_t> labels(count);
    const std::vector<std::int64_t> indices(count);
    network_->forward({static_cast<int>(count), type_,
                       reinterpret_cast<const std::byte*>(samples.data()), labels.data(),
                       indices.data()});
    std::vector<float> values = nn::download(*backend_, network_->output());
    for (std::size_t row = 0; row < count; ++row) {
      softmax(std::span(values).subspan(row * classes(), classes()));
    }
    return values;
  }

 private:
  train::ModelDescription description_;
  nn::SampleShape input_;
  nn::SampleType type_ = nn::SampleType::photo;
  std::unique_ptr<nn::Backend> backend_;
  std::optional<nn::Network> network_;
};

constexpr std::size_t max_batch_size = 16;

std::vector<std::string> list_images(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    if (!data::is_folder(path)) {
      files.push_back(path);
      continue;
    }
    const std::size_t before = files.size();
    data::walk_files(path, [&](const std::string& file) {
      if (data::has_image_extension(file)) files.push_back(file);
      return true;
    });
    if (files.size() == before) throw InputError(path, "holds no .jpg, .jpeg or .png files");
  }
  return files;
}

struct PreparedImage {
  data::Bytes sample;
  std::string error_text;  ///< This says why there is no sample.
};

std::vector<PreparedImage> preprocess_all(const Classifier& classifier,
                                          std::span<const std::string> files) {
  std::vector<PreparedImage> images(files.size());
  std::exception_ptr system_error;  // An exception must not leave a parallel loop.
#pragma omp parallel for schedule(dynamic)
  for (std::size_t index = 0; index < files.size(); ++index) {
    try {
      images[index].sample = classifier.preprocess(files[index]);
    } catch (const data::SystemError&) {
#pragma omp critical
      system_error = std::current_exception();
    } catch (const std::exception& error) {
      images[index].error_text = error.what();
    }
  }
  if (system_error) std::rethrow_exception(system_error);
  return images;
}

using Json = nlohmann::ordered_json;

/// A file's name need not be UTF-8. JSON leaves some control characters raw unless it is ASCII.
std::string json_line(const Json& value) {
  const auto dump = [&](bool ascii) {
    return value.dump(-1, ' ', ascii, Json::error_handler_t::replace);
  };
  const std::string text = dump(false);
  return (escape_controls(text) == text ? text : dump(true)) + '\n';
}

std::string format_top_classes(const PredictArguments& arguments, const std::string& file,
                               std::span<const float> probabilities,
                               const std::vector<std::string>& names) {
  if (std::isnan(probabilities[0])) {
    throw InputError(arguments.weights, "gives NaN or infinite scores for " + file);
  }
  std::vector<int> labels(probabilities.size());
  std::iota(labels.begin(), labels.end(), 0);
  std::ranges::stable_sort(labels, std::greater(), [&](int label) { return probabilities[label]; });
  labels.resize(std::min<std::size_t>(labels.size(), arguments.top));
  Json top;
  std::string text = escape_controls(file) + '\n';
  for (const int label : labels) {
    const bool is_named = label < std::ssize(names);
    top.push_back({{"class", label},
                   {"name", is_named ? Json(names[label]) : Json()},
                   {"probability", probabilities[label]}});
    text += fmt::format("  {:5.1f}%  {}\n", 100 * probabilities[label],
                        is_named ? escape_controls(names[label]) : fmt::format("class {}", label));
  }
  return arguments.json ? json_line({{"file", file}, {"top", top}}) : text;
}

}  // namespace

void run_predict(const PredictArguments& arguments, std::ostream& results, std::ostream& warnings) {
  data::check_encoding(arguments.encoding);
  const std::vector<std::string> files = list_images(arguments.images);
  const std::size_t capacity = std::min(files.size(), max_batch_size);
  Classifier classifier(arguments, static_cast<int>(capacity), warnings);
  std::size_t skipped = 0;
  for (std::size_t first = 0; first < files.size(); first += capacity) {
    const auto batch = std::span(files).subspan(first, std::min(capacity, files.size() - first));
    const std::vector<PreparedImage> images = preprocess_all(classifier, batch);
    data::Bytes samples;
    for (const PreparedImage& image : images) {
      samples.insert(samples.end(), image.sample.begin(), image.sample.end());
    }
    const std::vector<float> probabilities = classifier.probabilities(samples);
    std::span<const float> rows = probabilities;
    for (std::size_t index = 0; index < batch.size(); ++index) {
      const std::string& file = batch[index];
      if (const auto& [sample, cause] = images[index]; sample.empty()) {
        warnings << "warning: skipped " << escape_controls(file) << ": " << escape_controls(cause)
                 << '\n';
        if (arguments.json) results << json_line({{"file", file}, {"error", cause}});
        ++skipped;
        continue;
      }
      results << format_top_classes(arguments, file, rows.first(classifier.classes()),
                                    classifier.class_names());
      rows = rows.subspan(classifier.classes());
    }
    results.flush();
  }
  if (skipped == 0) return;
  throw InputError("predict",
                   fmt::format("{} of {} images could not be read", skipped, files.size()));
}

}  // namespace roundel::tool
