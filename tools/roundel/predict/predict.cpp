#include "roundel/predict/predict.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <exception>
#include <nlohmann/json.hpp>
#include <numeric>
#include <ostream>
#include <span>

#include "data/formats/encoding.hpp"
#include "data/formats/paths.hpp"
#include "data/formats/printable.hpp"
#include "roundel/predict/classifier.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {
namespace {

constexpr std::size_t prediction_batch = 16;

std::vector<std::string> list_images(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    if (!data::is_folder(path)) {
      files.push_back(path);
      continue;
    }
    const std::size_t before = files.size();
    data::walk_files(path, [&](const std::string& file) {
      if (data::is_named_like_image(file)) files.push_back(file);
      return true;
    });
    if (files.size() == before) throw data::InputError(path, "holds no .jpg, .jpeg or .png files");
  }
  return files;
}

struct PreparedImage {
  data::Bytes sample;
  std::string fault;  ///< Why there is no sample.
};

std::vector<PreparedImage> prepare_all(const Classifier& classifier,
                                       std::span<const std::string> files) {
  std::vector<PreparedImage> images(files.size());
  std::exception_ptr system_error;  // An exception must not leave a parallel loop.
#pragma omp parallel for schedule(dynamic)
  for (std::size_t index = 0; index < files.size(); ++index) {
    try {
      images[index].sample = classifier.prepare(files[index]);
    } catch (const data::SystemError&) {
#pragma omp critical
      system_error = std::current_exception();
    } catch (const std::exception& error) {
      images[index].fault = error.what();
    }
  }
  if (system_error) std::rethrow_exception(system_error);
  return images;
}

class PredictionPrinter {
 public:
  PredictionPrinter(const PredictArguments& arguments, const Classifier& classifier,
                    std::ostream& results, std::ostream& warnings)
      : arguments_(arguments), classifier_(classifier), results_(results), warnings_(warnings) {}

  void print(const std::string& file, std::span<const float> probabilities) const {
    if (std::isnan(probabilities[0])) {
      throw data::InputError(arguments_.weights, "gives NaN or infinite scores for " + file);
    }
    std::vector<int> labels(probabilities.size());
    std::iota(labels.begin(), labels.end(), 0);
    std::ranges::stable_sort(labels, std::greater(),
                             [&](int label) { return probabilities[label]; });
    labels.resize(std::min<std::size_t>(labels.size(), arguments_.top));
    Json top;
    std::string text = data::printable(file) + '\n';
    for (const int label : labels) {
      const std::string* name = classifier_.name_of(label);
      top.push_back({{"class", label},
                     {"name", name != nullptr ? Json(*name) : Json()},
                     {"probability", probabilities[label]}});
      text +=
          fmt::format("  {:5.1f}%  {}\n", 100 * probabilities[label],
                      name != nullptr ? data::printable(*name) : fmt::format("class {}", label));
    }
    results_ << (arguments_.json ? line_of({{"file", file}, {"top", top}}) : text);
  }

  void print_fault(const std::string& file, const std::string& fault) const {
    warnings_ << "warning: skipped " << data::printable(file + ": " + fault) << '\n';
    if (arguments_.json) results_ << line_of({{"file", file}, {"error", fault}});
  }

 private:
  using Json = nlohmann::ordered_json;

  /// A file's name need not be UTF-8. JSON leaves some control characters raw unless it is ASCII.
  static std::string line_of(const Json& value) {
    const auto dump = [&](bool ascii) {
      return value.dump(-1, ' ', ascii, Json::error_handler_t::replace);
    };
    const std::string text = dump(false);
    return (data::printable(text) == text ? text : dump(true)) + '\n';
  }

  const PredictArguments& arguments_;
  const Classifier& classifier_;
  std::ostream& results_;
  std::ostream& warnings_;
};

}  // namespace

void run_predict(const PredictArguments& arguments, std::ostream& results, std::ostream& warnings) {
  data::check_encoding(arguments.overrides.encoding);
  const std::vector<std::string> files = list_images(arguments.images);
  const std::size_t capacity = std::min(files.size(), prediction_batch);
  Classifier classifier(arguments.weights, arguments.overrides, static_cast<int>(capacity),
                        warnings);
  const PredictionPrinter printer(arguments, classifier, results, warnings);
  std::size_t skipped = 0;
  for (std::size_t first = 0; first < files.size(); first += capacity) {
    const auto batch = std::span(files).subspan(first, std::min(capacity, files.size() - first));
    const std::vector<PreparedImage> images = prepare_all(classifier, batch);
    data::Bytes samples;
    for (const PreparedImage& image : images) {
      samples.insert(samples.end(), image.sample.begin(), image.sample.end());
    }
    const std::vector<float> probabilities = classifier.probabilities(samples);
    std::span<const float> rows = probabilities;
    for (std::size_t index = 0; index < batch.size(); ++index) {
      if (images[index].sample.empty()) {
        printer.print_fault(batch[index], images[index].fault);
        ++skipped;
        continue;
      }
      printer.print(batch[index], rows.first(classifier.classes()));
      rows = rows.subspan(classifier.classes());
    }
    results.flush();
  }
  if (skipped == 0) return;
  throw data::InputError("predict",
                         fmt::format("{} of {} images could not be read", skipped, files.size()));
}

}  // namespace roundel::tool
