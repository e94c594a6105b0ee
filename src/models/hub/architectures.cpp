#include "models/hub/architectures.hpp"

#include <algorithm>
#include <list>
#include <map>
#include <optional>
#include <sstream>

#include "models/models.hpp"
#include "models/vision/resnet.hpp"
#include "models/vision/vit.hpp"

namespace roundel::models {
namespace {

using Json = JsonSettings::Json;

constexpr const char* transformers_resnet = "transformers-resnet";
constexpr const char* transformers_vit = "transformers-vit";
constexpr int max_width = 1 << 14;
constexpr int max_depth = 1024;

struct TimmVit {
  VitConfig config;
  int image_size;
};

/// DeiT without its distillation token is a plain ViT.
std::map<std::string, TimmVit> timm_vits() {
  const std::map<std::string, std::pair<int, int>> widths_and_depths{
      {"tiny", {192, 12}}, {"small", {384, 12}}, {"base", {768, 12}}, {"large", {1024, 24}}};
  std::map<std::string, TimmVit> vits;
  for (const auto& [size, numbers] : widths_and_depths) {
    const auto [width, depth] = numbers;
    for (const char* family : {"vit", "deit"}) {
      for (const int patch : {8, 16, 32}) {
        for (const int side : {224, 384}) {
          vits[fmt::format("{}_{}_patch{}_{}", family, size, patch, side)] = {
              {patch, width, depth, width / 64, 4 * width}, side};
        }
      }
    }
  }
  return vits;
}

/// Returns the settings that may follow a family's name, with their defaults, or nothing for a
/// family that is unknown.
std::optional<Json> default_settings(const std::string& family) {
  if (family == transformers_resnet) {
    return Json::parse(R"({"layer_type": "bottleneck", "embedding_size": 64,
        "depths": [3, 4, 6, 3], "hidden_sizes": [256, 512, 1024, 2048], "hidden_act": "relu",
        "downsample_in_first_stage": false, "downsample_in_bottleneck": false})");
  }
  if (family == transformers_vit) {
    return Json::parse(R"({"patch_size": 16, "hidden_size": 768, "num_hidden_layers": 12,
        "num_attention_heads": 12, "intermediate_size": 3072, "layer_norm_eps": 1e-12,
        "qkv_bias": true, "hidden_act": "gelu"})");
  }
  if (const auto vits = timm_vits(); vits.contains(family)) {
    const VitConfig& config = vits.at(family).config;
    return Json{{"patch_size", config.patch_size},
                {"embed_dim", config.hidden_size},
                {"depth", config.layers},
                {"num_heads", config.heads},
                {"mlp_ratio", 4},
                {"qkv_bias", true}};
  }
  const bool is_built_in =
      family.starts_with("resnet") || family.starts_with("efficientnet") || family == "vgg16";
  if ((is_built_in && find_model(family) != nullptr) || family == "resnet152")
    return Json::object();
  return std::nullopt;
}

std::vector<int> read_sizes(const JsonSettings& settings, const char* key, int max) {
  auto sizes = settings.get(key, std::vector<int>());
  if (sizes.empty() || std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > max) {
    settings.refuse(key, fmt::format("must list numbers from 1 to {}", max));
  }
  return sizes;
}

ResNetConfig read_resnet(const JsonSettings& settings) {
  const auto layer = settings.get<std::string>("layer_type", "");
  if (layer != "basic" && layer != "bottleneck") settings.refuse("layer_type", "is not supported");
  if (settings.get<std::string>("hidden_act", "") != "relu")
    settings.refuse("hidden_act", "is not supported");
  ResNetConfig config{read_sizes(settings, "depths", max_depth),
                      layer == "bottleneck",
                      read_sizes(settings, "hidden_sizes", max_width),
                      settings.size("embedding_size", 0, max_width),
                      settings.get("downsample_in_first_stage", false),
                      settings.get("downsample_in_bottleneck", false),
                      /*transformers_names=*/true};
  if (config.depths.size() != config.widths.size())
    settings.refuse("depths", "must be as long as hidden_sizes");
  return config;
}

VitConfig read_transformers_vit(const JsonSettings& settings) {
  const std::map<std::string, std::string> activations{
      {"gelu", "gelu"}, {"gelu_new", "gelu_tanh"}, {"gelu_pytorch_tanh", "gelu_tanh"},
      {"relu", "relu"}, {"silu", "silu"},          {"swish", "silu"}};
  const auto activation = activations.find(settings.get<std::string>("hidden_act", ""));
  if (activation == activations.end()) settings.refuse("hidden_act", "is not supported");
  return {settings.size("patch_size", 0, max_width),
          settings.size("hidden_size", 0, max_width),
          settings.size("num_hidden_layers", 0, max_depth),
          settings.size("num_attention_heads", 0, max_width),
          settings.size("intermediate_size", 0, 4 * max_width),
          static_cast<float>(settings.number("layer_norm_eps", -1, 0, 1)),
          settings.get("qkv_bias", true),
          activation->second,
          /*transformers_names=*/true};
}

VitConfig read_timm_vit(const JsonSettings& settings) {
  const int width = settings.size("embed_dim", 0, max_width);
  return {.patch_size = settings.size("patch_size", 0, max_width),
          .hidden_size = width,
          .layers = settings.size("depth", 0, max_depth),
          .heads = settings.size("num_heads", 0, max_width),
          .mlp_size = static_cast<int>(width * settings.number("mlp_ratio", 0, 0.01, 64)),
          .qkv_bias = settings.get("qkv_bias", true)};
}

/// The model has the recipe of the built-in one that it is most like.
Model describe_architecture(const std::string& family, const JsonSettings& settings) {
  if (family == transformers_resnet || family == "resnet152") {
    const ResNetConfig config =
        family == "resnet152" ? ResNetConfig{{3, 8, 36, 3}} : read_resnet(settings);
    Model model = *find_model("resnet50");
    model.build = [config](const ModelOptions& options) { return build_resnet(options, config); };
    return model;
  }
  const bool is_timm = family != transformers_vit;
  const VitConfig config = is_timm ? read_timm_vit(settings) : read_transformers_vit(settings);
  Model model = *find_model("vit_base_patch16_224");
  model.build = [config](const ModelOptions& options) { return build_vit(options, config); };
  const int side = is_timm ? timm_vits().at(family).image_size : model.usual.input.height;
  model.usual.input.height = model.usual.input.width =
      std::max(side / config.patch_size, 1) * config.patch_size;
  return model;
}

/// Refuses the options of timm's constructor that change the model and that Roundel lacks.
void check_timm_arguments(const JsonSettings& config, const Json& known) {
  const JsonSettings arguments = config.section("model_args");
  for (const auto& [key, value] : arguments.json().items()) {
    // Rates of dropout matter only in training, where --dropout stands for them.
    const bool is_read_elsewhere =
        key == "img_size" || key == "num_classes" || key == "in_chans" || key == "global_pool" ||
        (key.find("drop") != std::string::npos && key.ends_with("_rate"));
    if (!known.contains(key) && !is_read_elsewhere)
      arguments.refuse(key.c_str(), "is not supported");
  }
  const std::string pooling = known.contains("embed_dim") ? "token" : "avg";
  for (const JsonSettings* settings : {&config, &arguments}) {
    // A backbone without a head may have no pooling either.
    const std::string given = settings->get("global_pool", pooling);
    if (given != pooling && !given.empty()) settings->refuse("global_pool", "is not supported");
  }
}

}  // namespace

std::string architecture_of(const JsonSettings& config) {
  const bool is_timm = config.has("architecture");
  const char* key = is_timm ? "architecture" : "model_type";
  std::string name = (is_timm ? "" : "transformers-") + config.get<std::string>(key, "");
  const std::string family = name;
  std::optional<Json> settings = default_settings(family);
  if (!settings) {
    config.refuse(
        key, is_timm ? "is not among timm's models that Roundel has: resnet18, 34, 50, 101 and "
                       "152, efficientnet_b0, vgg16, and the plain ViTs and DeiTs"
                     : "is not among Transformers' image models that Roundel has: resnet and vit");
  }
  if (is_timm) check_timm_arguments(config, *settings);
  const JsonSettings given = is_timm ? config.section("model_args") : config;
  for (const auto& [setting, value] : settings->items()) {
    if (!given.has(setting.c_str()) || given.json()[setting] == value) continue;
    value = given.json()[setting];
    name += ":" + setting + "=" + (value.is_string() ? value.get<std::string>() : value.dump());
  }
  // This finds any fault now, while the message can name the file.
  if (find_model(name) == nullptr) describe_architecture(family, {*settings, config.path()});
  return name;
}

const Model* find_architecture(const std::string& name) {
  if (const Model* built_in = find_model(name)) return built_in;
  static std::list<Model> models;
  if (const auto known = std::ranges::find(models, name, &Model::name); known != models.end())
    return &*known;
  std::istringstream parts(name);
  std::string family;
  std::getline(parts, family, ':');
  std::optional<Json> settings = default_settings(family);
  if (!settings || (settings->empty() && name != "resnet152")) return nullptr;
  for (std::string part; std::getline(parts, part, ':');) {
    const std::size_t equals = part.find('=');
    if (equals == std::string::npos || !settings->contains(part.substr(0, equals))) return nullptr;
    const std::string text = part.substr(equals + 1);
    (*settings)[part.substr(0, equals)] = Json::accept(text) ? Json::parse(text) : Json(text);
  }
  Model& model = models.emplace_back(describe_architecture(family, {*settings, name}));
  model.name = name;
  return &model;
}

data::Preprocessing usual_preprocessing(const Model& model) {
  data::Preprocessing how{.upright = true};
  if (find_architecture(model.name) == nullptr) return how;  // It is a program's own.
  if (model.name.starts_with("efficientnet_") || model.name.starts_with("vit_")) {
    how.rounding = data::Rounding::timm;
    how.interpolation = data::Interpolation::bicubic;
  }
  if (model.name.starts_with("vit_")) {
    how.crop_share = 0.9;
    how.normalization = {{0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F}};
  }
  return how;
}

}  // namespace roundel::models
