#include "train/checkpoint/best_weights.hpp"

#include <nlohmann/json.hpp>

#include "data/formats/paths.hpp"
#include "train/checkpoint/weights_file.hpp"

namespace roundel::train {
namespace {

constexpr const char* validation_key = "roundel.validation";

/// Nothing if the file is damaged, or does not say.
std::optional<BestWeights::Saved> read_validation(const std::string& path) {
  try {
    const auto json =
        nlohmann::json::parse(data::SafetensorsFile(path).metadata().at(validation_key));
    return BestWeights::Saved{json.at("step"),
                              {.loss_sum = json.at("loss_sum"),
                               .correct = json.at("correct"),
                               .targets = json.at("targets")}};
  } catch (const data::OpenError&) {
    throw;  // A file that could not be read is not damaged.
  } catch (const data::InputError&) {
  } catch (const std::out_of_range&) {
  } catch (const nlohmann::json::exception&) {
  }
  return std::nullopt;
}

}  // namespace

BestWeights::BestWeights(std::string path, const nn::Graph& graph, data::Metadata description)
    : path_(std::move(path)), graph_(graph), description_(std::move(description)) {
  if (data::path_exists(path_)) saved_ = read_validation(path_);
}

void BestWeights::update(const CheckpointFolder& checkpoints, const RunState& state,
                         std::span<const float> values) {
  const std::optional<std::int64_t> step = checkpoints.best_step();
  if (!step || (saved_ && !checkpoints.validation(*step).is_more_accurate_than(saved_->validation)))
    return;
  if (*step == state.step && !values.empty()) {
    return write(state, values.first(graph_.weight_count()));
  }
  const CheckpointFile best(checkpoints.file(*step));
  best.verify();
  write(best.state(), best.read(weights_layout(graph_)));
}

void BestWeights::write(const RunState& state, std::span<const float> weights) {
  const Score score = state.validation();
  description_[validation_key] = nlohmann::json{
      {"step", state.step},
      {"loss_sum", score.loss_sum},
      {"correct", score.correct},
      {"targets", score.targets}}.dump();
  save_weights(path_, graph_, weights, state.optimizer.updates, description_);
  saved_ = {state.step, score};
}

bool BestWeights::remove_if_redundant(const CheckpointFolder& checkpoints) {
  const std::optional<std::int64_t> step = checkpoints.best_step();
  if (!saved_ || !step || saved_->validation.is_more_accurate_than(checkpoints.validation(*step))) {
    return false;
  }
  std::error_code ignored;
  if (!std::filesystem::remove(path_, ignored)) return false;
  saved_.reset();
  return true;
}

}  // namespace roundel::train
