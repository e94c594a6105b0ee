#include "models/language/lora.hpp"

#include <cmath>

#include "models/language/json_settings.hpp"
#include "models/language/pretrained_weights.hpp"
#include "models/language/transformer.hpp"

namespace roundel::models {
namespace {

std::string factor_name(const nn::Parameter& parameter, char factor) {
  return fmt::format("{}{}.lora_{}.weight", peft_prefix,
                     parameter.name.substr(0, parameter.name.rfind('.')), factor);
}

void refuse_other_methods(const JsonSettings& settings) {
  if (settings.get<std::string>("peft_type", "") != "LORA")
    settings.refuse("peft_type", "must be LORA");
  if (settings.get<std::string>("bias", "none") != "none") settings.refuse("bias", "must be none");
  for (const char* key : {"alora_invocation_tokens", "alpha_pattern", "layer_replication",
                          "lora_bias", "modules_to_save", "rank_pattern", "target_parameters",
                          "trainable_token_indices", "use_dora", "use_qalora"}) {
    settings.require_off(key);
  }
  // The others, such as PiSSA, change the base model's weights too.
  const char* start = "init_lora_weights";
  if (settings.has(start) && settings.json()[start].is_string() &&
      settings.json()[start] != "gaussian") {
    settings.refuse(start, "is not supported");
  }
}

}  // namespace

std::string adapter_config(const std::string& base_model, bool is_gpt2, int rank, double alpha) {
  using Json = JsonSettings::Json;
  const Json modules =
      is_gpt2 ? Json{"c_attn", "c_fc", "c_proj"}
              : Json{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"};
  const Json config{
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", base_model},
      {"r", rank},
      {"lora_alpha",
       alpha == std::floor(alpha) && alpha < 1e9 ? Json(std::llround(alpha)) : Json(alpha)},
      {"lora_dropout", 0.0},
      {"bias", "none"},
      {"fan_in_fan_out", is_gpt2},
      {"target_modules", modules}};
  return config.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace) + "\n";
}

LoraAdapter::LoraAdapter(const std::string& folder, const std::string& file, const nn::Graph& graph,
                         bool is_gpt2)
    : file_(file), transposed_(is_gpt2) {
  const JsonSettings settings = JsonSettings::read(folder + "/" + adapter_config_file);
  refuse_other_methods(settings);
  rank_ = settings.size("r", 8, 1 << 16);
  scale_ = static_cast<float>(settings.get("lora_alpha", 8.0) /
                              (settings.get("use_rslora", false) ? std::sqrt(rank_) : rank_));
  std::map<std::string, data::StoredTensor> unused = file_.tensors();
  for (const nn::Parameter& parameter : graph.parameters()) {
    const bool is_in_block =
        parameter.name.starts_with(is_gpt2 ? "transformer.h." : "model.layers.");
    if (!is_in_block || parameter.shape.size() != 2 ||
        unused.erase(factor_name(parameter, 'A')) == 0)
      continue;
    unused.erase(factor_name(parameter, 'B'));
    check_tensor(file_, file_.tensor(factor_name(parameter, 'A')),
                 {rank_, parameter.shape[transposed_ ? 0 : 1]});
    check_tensor(file_, file_.tensor(factor_name(parameter, 'B')),
                 {parameter.shape[transposed_ ? 1 : 0], rank_});
  }
  for (const auto& entry : unused) {
    if (is_training_state(entry.first)) continue;
    throw data::InputError(
        file, fmt::format(
                  "holds {:.200}, which is no adapter of a linear layer in the base model's blocks",
                  entry.first));
  }
}

void LoraAdapter::merge_into(const nn::Parameter& parameter, std::size_t first,
                             std::span<float> values) const {
  if (parameter.shape.size() != 2 || !file_.tensors().contains(factor_name(parameter, 'A'))) return;
  const auto read = [&](char factor) {
    const data::StoredTensor& tensor = file_.tensor(factor_name(parameter, factor));
    std::vector<float> result(tensor.count);
    read_finite(file_, tensor, 0, result);
    return result;
  };
  const std::vector<float> a = read('A');
  const std::vector<float> b = read('B');
  const auto columns = static_cast<std::size_t>(parameter.shape[1]);
  const std::size_t inputs = a.size() / rank_;
  for (std::size_t index = 0; index < values.size(); ++index) {
    const std::size_t row = (first + index) / columns;
    const std::size_t column = (first + index) % columns;
    const float* from_input = &a[transposed_ ? row : column];
    const float* to_output = &b[(transposed_ ? column : row) * rank_];
    float change = 0;
    for (int term = 0; term < rank_; ++term) change += to_output[term] * from_input[term * inputs];
    values[index] += scale_ * change;
  }
}

}  // namespace roundel::models
