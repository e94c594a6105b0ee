#include "roundel/eval/scores.hpp"

#include <fmt/core.h>
#include <resolv.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/vision/image.hpp"
#include "nn/maths/cross_entropy.hpp"
#include "roundel/predict/image_model.hpp"

namespace roundel::tool {
namespace {

constexpr int max_classes_in_matrix = 4096;
constexpr std::size_t max_mistakes = 24;

Evaluation ratio(double part, double whole) {
  return whole > 0 ? Evaluation(part / whole) : Evaluation();
}

/// The counts of one class, or of all of them together.
struct Hits {
  double right = 0;
  double actual = 0;
  double predicted = 0;

  Evaluation f1() const { return ratio(2 * right, actual + predicted); }
  Evaluation row(const std::string& name) const {
    return {{"name", name},
            {"samples", std::llround(actual)},
            {"precision", ratio(right, predicted)},
            {"recall", ratio(right, actual)},
            {"f1", f1()}};
  }
};

/// This is scikit-learn's average_precision_score, in which equal scores share a threshold.
Evaluation average_precision(std::vector<std::pair<float, bool>> scores) {
  std::ranges::sort(scores, std::greater());
  double sum = 0;
  double found = 0;
  double counted = 0;
  for (std::size_t place = 0; place < scores.size(); ++place) {
    found += scores[place].second ? 1 : 0;
    if (place + 1 < scores.size() && scores[place + 1].first == scores[place].first) continue;
    sum += (found - counted) * found / static_cast<double>(place + 1);
    counted = found;
  }
  return ratio(sum, found);
}

/// Returns the sample as the model saw it, as a JPEG in base64, unless it is no picture.
Evaluation picture_of(const data::Dataset& dataset, std::int64_t index) {
  const nn::SampleShape shape = dataset.extent();
  const bool is_picture = dataset.type() != nn::SampleType::float32 && shape.area() > 1 &&
                          (shape.channels == 1 || shape.channels == 3);
  if (!is_picture) return {};
  data::Bytes planes(shape.count());
  dataset.read(index, reinterpret_cast<std::byte*>(planes.data()));
  const data::Bytes jpeg = data::encode_jpeg(planes, {shape.height, shape.width}, 85);
  std::string text(2 * jpeg.size() + 4, '\0');
  text.resize(::b64_ntop(jpeg.data(), jpeg.size(), text.data(), text.size()));
  return text;
}

}  // namespace

ScoreSheet::ScoreSheet(const data::Dataset& dataset, const train::ModelDescription& model)
    : dataset_(dataset),
      model_(model),
      kind_(model.loss.value_or(nn::Loss::cross_entropy)),
      width_(kind_ == nn::Loss::cross_entropy ? in_top_five + 1 : rest + model.classes),
      records_(dataset.size() * width_) {}

float ScoreSheet::target(std::int64_t index, int output) const {
  return dataset_.shared_targets()[index * model_.classes + output];
}

void ScoreSheet::add(std::int64_t index, std::span<float> outputs) {
  float* own = &records_[index * width_];
  own[was_read] = 1;
  if (kind_ == nn::Loss::cross_entropy) {
    const nn::RowLoss row = nn::row_loss(outputs.data(), model_.classes,
                                         {dataset_.shared_labels()[index], 0}, 0, nullptr);
    const auto best = std::ranges::max_element(outputs);
    to_probabilities(outputs, kind_);
    own[loss] = row.loss;
    own[predicted] = static_cast<float>(best - outputs.begin());
    own[probability] = *best;
    own[in_top_five] = row.in_top_five ? 1 : 0;
    return;
  }
  double sum = 0;
  for (int output = 0; output < model_.classes; ++output) {
    const float value = own[rest + output] = outputs[output];
    sum += kind_ == nn::Loss::bce ? nn::binary_cross_entropy(value, target(index, output))
                                  : std::pow(value - target(index, output), 2.0);
  }
  own[loss] = static_cast<float>(sum / model_.classes);
}

std::vector<std::int64_t> ScoreSheet::scored() const {
  std::vector<std::int64_t> samples;
  for (std::int64_t index = 0; index < dataset_.size(); ++index) {
    if (record(index)[was_read] == 0) continue;
    if (!std::isfinite(record(index)[loss])) {
      throw data::InputError(dataset_.position(index),
                             "gets NaN or infinite scores from the model");
    }
    samples.push_back(index);
  }
  if (samples.empty()) throw data::InputError(dataset_.source(), "has no sample that can be read");
  return samples;
}

Evaluation ScoreSheet::figures() const {
  const std::vector<std::int64_t> samples = scored();
  double sum = 0;
  for (const std::int64_t index : samples) sum += record(index)[loss];
  Evaluation result{{"loss_function", train::name_of(kind_)},
                    {"samples", samples.size()},
                    {"corrupt", dataset_.size() - std::ssize(samples)},
                    {"loss", sum / static_cast<double>(samples.size())},
                    {"accuracy", {}},
                    {"classes", Evaluation::array()},
                    {"confusion", {}}};
  for (int output = 0; output < model_.classes; ++output) {
    const bool is_named = output < std::ssize(model_.class_names);
    result["classes"].push_back(is_named ? model_.class_names[output] : std::to_string(output));
  }
  if (kind_ == nn::Loss::cross_entropy) add_class_figures(samples, result);
  if (kind_ == nn::Loss::bce) add_label_figures(samples, result);
  if (kind_ == nn::Loss::mse) add_error_figures(samples, result);
  return result;
}

void ScoreSheet::add_class_figures(const std::vector<std::int64_t>& samples,
                                   Evaluation& result) const {
  const std::size_t side = model_.classes <= max_classes_in_matrix ? model_.classes : 0;
  std::vector confusion(side, std::vector<std::int64_t>(side));
  std::vector<Hits> hits(model_.classes);
  double right = 0;
  double near = 0;
  for (const std::int64_t index : samples) {
    const std::int32_t label = dataset_.shared_labels()[index];
    const auto answer = static_cast<int>(record(index)[predicted]);
    if (side > 0) ++confusion[label][answer];
    ++hits[label].actual;
    ++hits[answer].predicted;
    hits[label].right += answer == label ? 1 : 0;
    right += answer == label ? 1 : 0;
    near += record(index)[in_top_five];
  }
  result["accuracy"] = right / static_cast<double>(samples.size());
  result["top5_accuracy"] = near / static_cast<double>(samples.size());
  if (side > 0) result["confusion"] = confusion;
  Evaluation rows;
  for (int label = 0; label < model_.classes; ++label) {
    rows.push_back(hits[label].row(result["classes"][label]));
  }
  result["by_class"] = std::move(rows);
}

void ScoreSheet::add_label_figures(const std::vector<std::int64_t>& samples,
                                   Evaluation& result) const {
  Evaluation rows;
  Hits all;
  double precisions = 0;
  double present = 0;
  for (int output = 0; output < model_.classes; ++output) {
    Hits hits;
    std::vector<std::pair<float, bool>> ranked;
    for (const std::int64_t index : samples) {
      const auto [logit, is_positive] = ranked.emplace_back(
          record(index)[rest + output], nn::is_positive_target(target(index, output)));
      for (Hits* tally : {&hits, &all}) {
        tally->actual += is_positive ? 1 : 0;
        tally->predicted += logit > 0 ? 1 : 0;
        tally->right += is_positive && logit > 0 ? 1 : 0;
      }
    }
    rows.push_back(hits.row(result["classes"][output]));
    const Evaluation& precision = rows.back()["average_precision"] =
        average_precision(std::move(ranked));
    if (precision.is_null()) continue;
    precisions += precision.get<double>();
    ++present;
  }
  const double errors = all.actual + all.predicted - 2 * all.right;
  result["accuracy"] = 1 - errors / static_cast<double>(samples.size()) / model_.classes;
  result["f1"] = all.f1();
  result["mean_average_precision"] = ratio(precisions, present);
  result["by_class"] = std::move(rows);
}

void ScoreSheet::add_error_figures(const std::vector<std::int64_t>& samples,
                                   Evaluation& result) const {
  struct Errors {
    double count = 0;
    double absolute = 0;
    double squares = 0;
    double spread = 0;  ///< The squared distances of the targets from their mean.

    Evaluation figures() const {
      return {{"mae", absolute / count},
              {"rmse", std::sqrt(squares / count)},
              {"r2", ratio(spread - squares, spread)}};
    }
  } all;
  Evaluation rows;
  for (int output = 0; output < model_.classes; ++output) {
    double mean = 0;
    for (const std::int64_t index : samples) mean += target(index, output);
    mean /= static_cast<double>(samples.size());
    Errors own;
    for (const std::int64_t index : samples) {
      const double error = record(index)[rest + output] - target(index, output);
      for (Errors* sums : {&own, &all}) {
        ++sums->count;
        sums->absolute += std::abs(error);
        sums->squares += error * error;
        sums->spread += std::pow(target(index, output) - mean, 2.0);
      }
    }
    rows.push_back(Evaluation{{"name", result["classes"][output]}});
    rows.back().update(own.figures());
  }
  result.update(all.figures());
  result["by_class"] = std::move(rows);
}

std::pair<std::string, std::string> ScoreSheet::answers(std::int64_t index) const {
  if (kind_ == nn::Loss::cross_entropy) {
    return {output_name(model_, dataset_.shared_labels()[index]),
            output_name(model_, static_cast<int>(record(index)[predicted]))};
  }
  const auto list = [&](const auto& value_of) {
    std::string text;
    for (int output = 0; output < model_.classes; ++output) {
      if (kind_ == nn::Loss::bce && !nn::is_positive_target(value_of(output))) continue;
      text += text.empty() ? "" : ", ";
      text += kind_ == nn::Loss::bce ? output_name(model_, output)
                                     : fmt::format("{:.4g}", value_of(output));
    }
    return text.empty() ? "none" : text;
  };
  return {list([&](int output) { return target(index, output); }), list([&](int output) {
            const float value = record(index)[rest + output];
            return kind_ == nn::Loss::mse ? value : value > 0 ? 1.0F : 0.0F;
          })};
}

Evaluation ScoreSheet::worst_mistakes(bool pictures) const {
  std::vector<std::int64_t> samples = scored();
  std::ranges::stable_sort(samples, std::greater(),
                           [&](auto index) { return record(index)[loss]; });
  Evaluation mistakes = Evaluation::array();
  for (const std::int64_t index : samples) {
    if (mistakes.size() == max_mistakes) break;
    const auto [right, given] = answers(index);
    if (right == given) continue;
    const bool has_probability = kind_ == nn::Loss::cross_entropy;
    mistakes.push_back(
        {{"sample", dataset_.position(index)},
         {"label", right},
         {"predicted", given},
         {"probability", has_probability ? Evaluation(record(index)[probability]) : Evaluation()},
         {"loss", record(index)[loss]}});
    if (pictures) mistakes.back()["picture"] = picture_of(dataset_, index);
  }
  return mistakes;
}

}  // namespace roundel::tool
