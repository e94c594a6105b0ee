// OUT/best.safetensors: the best validated weights of a run, as a plain model file. The file
// records its own score, so that only better weights ever replace it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "train/checkpoint/checkpoint_folder.hpp"

namespace roundel::train {

class BestWeights {
 public:
  struct Saved {
    std::int64_t step;
    Score validation;
  };

  /// Reads the score of the file at `path`, if there is one. Throws as InputFile does.
  BestWeights(std::string path, const nn::Graph& graph, data::Metadata description);

  const std::string& path() const { return path_; }
  const std::optional<Saved>& saved() const { return saved_; }

  /// Writes the weights of the best checkpoint, if they are better than the file's. `values`, if
  /// not empty, are those of the checkpoint of `state`, and spare reading that one back.
  void update(const CheckpointFolder& checkpoints, const RunState& state,
              std::span<const float> values);

  /// Frees the file's room on the disk, if update() can write it again from a checkpoint.
  bool remove_if_redundant(const CheckpointFolder& checkpoints);

 private:
  void write(const RunState& state, std::span<const float> weights);

  std::string path_;
  const nn::Graph& graph_;
  data::Metadata description_;
  std::optional<Saved> saved_;
};

}  // namespace roundel::train
