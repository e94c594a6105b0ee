#include "models/hub/image_folder.hpp"

#include <algorithm>
#include <cmath>
#include <list>

#include "data/formats/files.hpp"
#include "data/language/hub_cache.hpp"
#include "models/hub/architectures.hpp"

namespace roundel::models {
namespace {

namespace fs = std::filesystem;
using Settings = JsonSettings::Json;

constexpr const char* config_file = "config.json";
constexpr const char* processor_file = "preprocessor_config.json";
constexpr int max_side = 4096;
/// From this size on, Transformers' processor for ResNets stretches an image instead of cropping.
constexpr int stretching_side = 384;

bool is_from_timm(const JsonSettings& config) { return config.has("architecture"); }

bool describes_image_model(const JsonSettings& config) {
  const auto type = config.get<std::string>("model_type", "");
  return is_from_timm(config) || type == "resnet" || type == "vit" || config.has("num_channels");
}

/// Early folders of timm have these settings at the top.
JsonSettings timm_data_settings(const JsonSettings& config) {
  return config.has("pretrained_cfg") ? config.section("pretrained_cfg") : config;
}

/// Leaves `channels` as they are if the setting is absent.
void read_channels(const JsonSettings& settings, const char* key, float min, float* channels) {
  if (!settings.has(key)) return;
  auto values = settings.json()[key].is_array() ? settings.get(key, std::vector<float>())
                                                : std::vector{settings.get(key, 0.0F)};
  if (values.size() == 1) values = std::vector(3, values[0]);
  if (values.size() != 3 || std::ranges::min(values) < min) {
    settings.refuse(key, fmt::format("must give three numbers of at least {}", min));
  }
  std::ranges::copy(values, channels);
}

void read_normalization(const JsonSettings& settings, const char* mean, const char* deviation,
                        nn::Normalization& normalization) {
  read_channels(settings, mean, 0, normalization.mean);
  read_channels(settings, deviation, 1e-6F, normalization.deviation);
}

/// A size is a number, [H, W], {"shortest_edge": N} or {"height": H, "width": W}.
std::pair<int, int> read_sides(const JsonSettings& settings, const char* key, int otherwise) {
  if (settings.has(key) && settings.json()[key].is_array()) {
    const auto sides = settings.get(key, std::vector<int>());
    if (sides.size() != 2 || std::ranges::min(sides) < 1 || std::ranges::max(sides) > max_side)
      settings.refuse(key, "must give a height and a width");
    return {sides[0], sides[1]};
  }
  if (!settings.has(key) || !settings.json()[key].is_object()) {
    const int side = settings.size(key, otherwise, max_side);
    return {side, side};
  }
  const JsonSettings sides = settings.section(key);
  const int shortest = sides.size("shortest_edge", otherwise, max_side);
  return {sides.size("height", shortest, max_side), sides.size("width", shortest, max_side)};
}

void read_timm_input(const JsonSettings& config, ImageModelFolder& folder) {
  const JsonSettings settings = timm_data_settings(config);
  const auto size = settings.get("input_size", std::vector{3, 224, 224});
  if (size.size() != 3 || std::ranges::min(size) < 1 || std::ranges::max(size) > max_side) {
    settings.refuse("input_size", "must give the channels, the height and the width");
  }
  const JsonSettings arguments = config.section("model_args");
  const auto [height, width] = arguments.has("img_size") ? read_sides(arguments, "img_size", 0)
                                                         : std::pair{size[1], size[2]};
  folder.input = {arguments.size("in_chans", size[0], max_side), height, width};
  const auto filter = settings.get<std::string>("interpolation", "bicubic");
  if (filter != "bicubic" && filter != "bilinear")
    settings.refuse("interpolation", "is not supported");
  const auto mode = settings.get<std::string>("crop_mode", "center");
  if (mode != "center" && mode != "squash") settings.refuse("crop_mode", "is not supported");
  folder.preprocessing = {
      settings.number("crop_pct", 0.875, 0.1, 1), mode == "squash", data::Rounding::timm,
      filter == "bicubic" ? data::Interpolation::bicubic : data::Interpolation::bilinear};
  read_normalization(settings, "mean", "std", folder.preprocessing.normalization);
}

bool gives_shortest_edge(const JsonSettings& processor) {
  return processor.has("size") && processor.json()["size"].contains("shortest_edge");
}

void read_transformers_input(const JsonSettings& config, ImageModelFolder& folder) {
  const bool is_vit = config.get<std::string>("model_type", "") == "vit";
  const std::string path = fs::path(folder.path) / processor_file;
  const bool has_file = data::path_exists(path);
  const JsonSettings processor =
      has_file ? JsonSettings::read(path) : JsonSettings(Settings::object(), path);
  if (!has_file) {
    folder.warnings.push_back(
        path + " is missing, so images are prepared as for the published models of this type");
  }
  const auto type = processor.get(
      "image_processor_type",
      processor.get<std::string>("feature_extractor_type", is_vit ? "ViT" : "ConvNext"));
  const bool is_convnext = type.starts_with("ConvNext");
  const std::pair own_sides = read_sides(config, "image_size", 224);
  std::pair sides = read_sides(processor, "size", own_sides.first);

  data::Preprocessing& how = folder.preprocessing;
  how = {1, !is_convnext && !gives_shortest_edge(processor), data::Rounding::transformers};
  if (is_convnext) {
    how.stretches = sides.first >= stretching_side;
    if (!how.stretches) how.crop_share = processor.number("crop_pct", 0.875, 0.1, 1);
  } else if (processor.get("do_center_crop", false)) {
    const int resized = sides.first;
    sides = read_sides(processor, "crop_size", resized);
    if (sides.first > resized) processor.refuse("crop_size", "is larger than size");
    how.crop_share = 1.0 * sides.first / (resized + 0.5);  // The half survives rounding down.
  }
  if (is_vit) sides = own_sides;  // The position embeddings fit no other.
  folder.input = {config.size("num_channels", 3, max_side), sides.first, sides.second};

  // These are Pillow's numbers for its filters.
  constexpr int bilinear = 2;
  constexpr int bicubic = 3;
  const int filter = processor.get("resample", is_convnext ? bicubic : bilinear);
  if (filter != bilinear && filter != bicubic) processor.refuse("resample", "is not supported");
  if (filter == bicubic) how.interpolation = data::Interpolation::bicubic;
  if (!processor.get("do_rescale", true)) processor.refuse("do_rescale", "is not supported");
  if (std::abs(255 * processor.get("rescale_factor", 1.0 / 255) - 1) > 1e-4) {
    processor.refuse("rescale_factor", "is not 1/255");
  }
  if (is_vit || has_file) how.normalization = {{0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F}};
  read_normalization(processor, "image_mean", "image_std", how.normalization);
  if (!processor.get("do_normalize", true)) how.normalization = {{0, 0, 0}, {1, 1, 1}};
  for (const char* key : {"hidden_dropout_prob", "attention_probs_dropout_prob"}) {
    if (config.get(key, 0.0) == 0) continue;
    folder.warnings.push_back(fmt::format(
        "{} sets {}, but Roundel's ViT has dropout only before its head", config.path(), key));
  }
}

/// Transformers makes up LABEL_0 and so on for classes without names.
std::vector<std::string> read_class_names(const JsonSettings& config) {
  const char* key = is_from_timm(config) ? "label_names" : "id2label";
  if (config.has(key) && config.json()[key].is_array())
    return config.get(key, std::vector<std::string>());
  const auto labels = config.get(key, std::map<std::string, std::string>());
  std::vector<std::string> names;
  while (names.size() < labels.size()) {
    const auto found = labels.find(std::to_string(names.size()));
    if (found == labels.end()) config.refuse(key, "must number its classes from 0");
    names.push_back(found->second);
  }
  if (!names.empty() && names[0] == "LABEL_0") names.clear();
  return names;
}

/// AdamW's steps do not depend on the size of the gradients, which differs between weights that
/// were trained by different recipes.
Recipe for_fine_tuning(Recipe recipe) {
  // A ViT, whose own recipe has AdamW, bears less than a convolutional network.
  recipe.fine_tuning_share = recipe.optimizer == nn::OptimizerKind::adamw ? 1.0 / 30 : 1.0 / 3;
  recipe.global_batch = 32;
  recipe.epochs = 5;
  recipe.optimizer = nn::OptimizerKind::adamw;
  recipe.adam_rate = 3e-3;
  recipe.sgd_rate = 0.05;
  recipe.weight_decay = 0.01;
  recipe.schedule = nn::ScheduleKind::cosine;
  recipe.warmup_epochs = 0.5;
  recipe.rate_grows = false;
  return recipe;
}

std::string settings_text(const Settings& settings) {
  return settings.dump(2, ' ', false, Settings::error_handler_t::replace) + "\n";
}

void fit_timm_config(const FineTuned& model, Settings& config) {
  config["num_classes"] = model.classes;
  config.erase("label_descriptions");
  config.erase("label_names");
  if (std::ssize(model.class_names) == model.classes) config["label_names"] = model.class_names;
  Settings& data = config.contains("pretrained_cfg") ? config["pretrained_cfg"] : config;
  data["num_classes"] = model.classes;
  data["input_size"] = {model.input.channels, model.input.height, model.input.width};
  data.erase("test_input_size");
  data.erase("test_crop_pct");
  if (!config.contains("model_args")) return;
  config["model_args"].erase("num_classes");
  if (config["model_args"].contains("img_size"))
    config["model_args"]["img_size"] = {model.input.height, model.input.width};
}

void fit_transformers_config(const FineTuned& model, Settings& config) {
  const bool is_vit = config["model_type"] == "vit";
  config["architectures"] = {is_vit ? "ViTForImageClassification" : "ResNetForImageClassification"};
  if (is_vit) config["image_size"] = model.input.height;
  config["problem_type"] = model.loss == nn::Loss::mse   ? "regression"
                           : model.loss == nn::Loss::bce ? "multi_label_classification"
                                                         : "single_label_classification";
  config.erase("num_labels");
  config.erase("torch_dtype");
  config["dtype"] = "float32";
  // These are sorted maps, since an ordered one would take quadratic time to fill.
  std::map<std::string, std::string> names;
  std::map<std::string, int> labels;
  for (int label = 0; label < model.classes; ++label) {
    const std::string number = std::to_string(label);
    names[number] =
        label < std::ssize(model.class_names) ? model.class_names[label] : "LABEL_" + number;
    labels[names[number]] = label;
  }
  config["id2label"] = names;
  config["label2id"] = labels;
}

/// Spells out all that Roundel has taken from the old file or assumed, for the new size.
Settings processor_for(const data::Preprocessing& how, const nn::SampleShape& input) {
  Settings processor{{"resample", how.interpolation == data::Interpolation::bicubic ? 3 : 2},
                     {"image_mean", how.normalization.mean},
                     {"image_std", how.normalization.deviation}};
  const auto resized = [&](int side) { return static_cast<int>(side / how.crop_share); };
  if (how.stretches && how.crop_share == 1) {
    processor["image_processor_type"] = "ViTImageProcessor";
    processor["size"] = {{"height", input.height}, {"width", input.width}};
  } else if (!how.stretches && input.height < stretching_side) {
    processor["image_processor_type"] = "ConvNextImageProcessor";
    processor["size"] = {{"shortest_edge", input.height}};
    processor["crop_pct"] = how.crop_share;
  } else {
    processor["image_processor_type"] = "BitImageProcessor";
    processor["size"] =
        how.stretches ? Settings{{"height", resized(input.height)}, {"width", resized(input.width)}}
                      : Settings{{"shortest_edge", resized(input.height)}};
    processor["do_center_crop"] = true;
    processor["crop_size"] = {{"height", input.height}, {"width", input.width}};
  }
  return processor;
}

}  // namespace

std::optional<ImageModelFolder> open_image_model_folder(const std::string& folder) {
  const std::string path = fs::path(folder) / config_file;
  if (!data::path_exists(path)) return std::nullopt;
  const JsonSettings config = JsonSettings::read(path);
  if (!describes_image_model(config)) return std::nullopt;
  ImageModelFolder opened{folder, architecture_of(config), {}, {}, read_class_names(config)};
  (is_from_timm(config) ? read_timm_input : read_transformers_input)(config, opened);
  opened.preprocessing.upright = true;
  const auto problem = config.get<std::string>("problem_type", "");
  if (problem == "regression") opened.loss = nn::Loss::mse;
  if (problem == "multi_label_classification") opened.loss = nn::Loss::bce;
  return opened;
}

const Model* pretrained_image_model(const std::string& name) {
  const auto folder = open_image_model_folder(data::find_model_folder(name));
  if (!folder) return nullptr;
  static std::list<Model> models;
  Model& model = models.emplace_back(*find_architecture(folder->architecture));
  model.usual.input = folder->input;
  model.recipe = for_fine_tuning(model.recipe);
  model.weights = name;
  return &model;
}

std::map<std::string, std::string> fine_tuned_files(const ImageModelFolder& folder,
                                                    const FineTuned& model) {
  const JsonSettings stored = JsonSettings::read(fs::path(folder.path) / config_file);
  Settings config = stored.json();
  if (is_from_timm(stored)) {
    fit_timm_config(model, config);
    return {{config_file, settings_text(config)}};
  }
  fit_transformers_config(model, config);
  return {{config_file, settings_text(config)},
          {processor_file, settings_text(processor_for(folder.preprocessing, model.input))}};
}

}  // namespace roundel::models
