// Reads a language model's weights a piece at a time, so that they are never held twice.
#pragma once

#include <list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/formats/safetensors.hpp"
#include "models/language/language_model.hpp"
#include "models/language/lora.hpp"

namespace roundel::models {

/// Failures are InputErrors or SystemErrors.
class PretrainedWeights {
 public:
  /// Checks that the files hold the graph's parameters and no others, except for its own adapters.
  PretrainedWeights(const LanguageModel& model, const nn::Graph& graph);

  bool has(std::size_t parameter) const { return sources_[parameter].file != nullptr; }
  /// Reads from element `first` on, with the model's adapter merged in if it has one.
  void read(std::size_t parameter, std::size_t first, std::span<float> target) const;
  /// Gives a whole parameter to `use`, in pieces of a few megabytes.
  void read_pieces(std::size_t parameter,
                   const std::function<void(std::size_t first, std::span<const float>)>& use) const;

 private:
  struct Source {
    const data::SafetensorsFile* file = nullptr;
    const data::StoredTensor* tensor = nullptr;
  };

  void check_tied(const Source& head) const;

  std::vector<nn::Parameter> parameters_;
  std::list<data::SafetensorsFile> files_;
  std::vector<Source> sources_;
  std::optional<LoraAdapter> adapter_;
};

/// A checksum of the start of every tensor, which tells one model's weights from another's.
std::string weights_identity(const std::vector<std::string>& files);
/// A file that `train` wrote has this key. With LoRA its value ends in the identity of the base.
inline constexpr const char* identity_key = "roundel.identity";

/// Whether a tensor is a checkpoint's moment or rank state.
bool is_training_state(const std::string& name);
void check_tensor(const data::SafetensorsFile& file, const data::StoredTensor& tensor,
                  const std::vector<std::int64_t>& shape);

}  // namespace roundel::models
