#include "train/config/table/flags.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <map>
#include <type_traits>

#include "data/formats/text_file.hpp"
#include "models/hub/architectures.hpp"
#include "models/hub/image_folder.hpp"
#include "models/language/language_model.hpp"
#include "roundel/train/input_error.hpp"
#include "train/config/table/suggestion.hpp"

namespace roundel::train {
namespace {

using data::InputError;

// Each type of value has two functions. fill_in() describes it in the row. read() converts a text,
// and returns false if that is not in range. CLI11's own conversions are not used, because they
// read 010 as eight and accept "nan".

void fill_in(Setting& row, takes::Nothing type) { row.is_negatable = type.negatable; }

bool read(takes::Nothing, const std::string& text, bool& value) {
  value = text != "false";
  return text.empty() || text == "true" || text == "false";
}

void fill_in(Setting& row, takes::Integer type) {
  row.placeholder = "N";
  row.range = fmt::format("a whole number from {} to {}", type.min, type.max);
}

template <class Value>
bool read(takes::Integer type, const std::string& text, Value& value) {
  const std::optional<Value> number = data::to_number<Value>(text);
  value = number.value_or(0);
  return number && std::cmp_less_equal(type.min, value) && std::cmp_less_equal(value, type.max);
}

void fill_in(Setting& row, takes::Real type) {
  row.placeholder = "X";
  row.range = type == takes::Real::positive ? "a number above 0" : "a number of at least 0";
  if (type == takes::Real::fraction) row.range += " and below 1";
}

template <class Value>
bool read(takes::Real type, const std::string& text, Value& value) {
  const double number = data::to_number<double>(text).value_or(-1);
  // The upper limits hold after rounding to a float, too.
  const bool is_in_range = (type == takes::Real::positive ? number > 0 : number >= 0) &&
                           number < (type == takes::Real::fraction ? 1 - 1e-7 : 1e38);
  if (is_in_range) value = static_cast<Value>(number);
  return is_in_range;
}

void fill_in(Setting& row, takes::Fractions) {
  row.placeholder = "B1,B2";
  row.range = "two numbers of at least 0 and below 1, such as 0.9,0.95";
}

bool read(takes::Fractions, const std::string& text, std::pair<double, double>& value) {
  const std::size_t comma = text.find(',');
  return comma != std::string::npos &&
         read(takes::Real::fraction, text.substr(0, comma), value.first) &&
         read(takes::Real::fraction, text.substr(comma + 1), value.second);
}

/// Reads H:MM:SS or D-HH:MM:SS, and returns 0 for anything else. Slurm also reads A:B as minutes
/// and seconds, but that is too easily meant as hours and minutes.
double seconds_in_clock_time(const std::string& text) {
  if (text.find_first_not_of("0123456789:-") != std::string::npos) return 0;
  const std::string full = text.find('-') == std::string::npos ? "0-" + text : text;
  int days = 0, hours = 0, minutes = 0, seconds = 0;
  char extra = 0;
  const int found =
      std::sscanf(full.c_str(), "%6d-%6d:%2d:%2d%c", &days, &hours, &minutes, &seconds, &extra);
  if (found != 4 || std::min({days, hours, minutes, seconds}) < 0) return 0;
  return ((days * 24.0 + hours) * 60 + minutes) * 60 + seconds;
}

/// Reads 90, 90s, 30m, 4h or 2d, and returns 0 for anything else.
double seconds_in_time_with_unit(const std::string& text) {
  const std::map<std::string, double> units{{"", 1},     {"s", 1},    {"m", 60},
                                            {"min", 60}, {"h", 3600}, {"d", 86400}};
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(rest);
  return error == std::errc() && unit != units.end() ? number * unit->second : 0;
}

void fill_in(Setting& row, takes::Time) {
  row.placeholder = "TIME";
  row.unit = " s";
  row.range = "a time such as 90s, 30m, 4h, 2d or 3:30:00";
}

bool read(takes::Time, const std::string& text, double& seconds) {
  seconds = text.find(':') == std::string::npos ? seconds_in_time_with_unit(text)
                                                : seconds_in_clock_time(text);
  return seconds > 0 && seconds <= takes::Time::max_seconds;
}

void fill_in(Setting& row, takes::Text type) { row.placeholder = type.placeholder; }

bool read(takes::Text, const std::string& text, std::string& value) {
  value = text;
  return !text.empty();
}

template <class Value>
void fill_in(Setting& row, const takes::Choice<Value>& type) {
  row.placeholder = "NAME";
  row.is_choice = true;
  for (const auto& choice : type) row.range += (row.range.empty() ? "" : ", ") + choice.first;
}

template <class Value>
bool read(const takes::Choice<Value>& type, const std::string& text, Value& value) {
  const auto found = std::ranges::find(type, text, &std::pair<std::string, Value>::first);
  if (found != type.end()) value = found->second;
  return found != type.end();
}

bool read(const takes::Choice<const models::Model*>& type, const std::string& text,
          const models::Model*& model) {
  if (read<const models::Model*>(type, text, model)) return true;
  model = models::find_architecture(text);
  if (model != nullptr) return true;
  if (!models::names_language_model(text)) return false;
  model = models::pretrained_image_model(text);
  if (model == nullptr) model = &models::model_for(text);
  return true;
}

std::string describe_bad_value(const Setting& row, const std::string& text) {
  if (row.is_switch()) return fmt::format("takes no value, but has '{}'", text);
  if (row.is_choice) {
    return fmt::format("'{}' is none of {}{}", text, row.range,
                       row.flag == "--model" ? ". Name a published model as ORG/NAME, such as "
                                               "timm/resnet18.a1_in1k, or give its folder"
                                             : "");
  }
  if (!row.range.empty()) return fmt::format("'{}' is not {}", text, row.range);
  return row.placeholder == "NAME" ? "the name is empty" : "the path is empty";
}

/// The inverse of read().
template <class Type, class Value>
std::string to_text(const Type& type, const Value& value) {
  if constexpr (std::is_pointer_v<Value>) {
    return value->name;
  } else if constexpr (std::is_same_v<Type, takes::Fractions>) {
    return fmt::format("{},{}", value.first, value.second);
  } else if constexpr (std::is_enum_v<Value>) {
    return std::ranges::find(type, value, &Type::value_type::second)->first;
  } else {
    return fmt::format("{}", value);
  }
}

}  // namespace

template <class Field, class Type>
Field SettingRows::row(Field Flags::*field, const char* flag, const Type& type,
                       const Columns& columns) {
  // This is Field itself if that is a std::optional.
  using Optional = decltype(std::optional{std::declval<Field>()});
  Setting setting{columns, flag, group_};
  setting.is_optional = std::is_same_v<Field, Optional>;
  fill_in(setting, type);
  const auto convert = [setting, type](const std::string& text) {
    typename Optional::value_type value{};
    if (!read(type, text, value)) throw InputError(setting.flag, describe_bad_value(setting, text));
    return value;
  };
  if (table_ != nullptr) {
    setting.parse = [=](Flags& flags, const std::string& text) {
      flags.*field = convert(text);
      flags.given.insert(flag);
    };
    setting.format = [=](const Flags& flags) {
      const Optional value = flags.*field;
      return value ? std::optional(to_text(type, *value)) : std::nullopt;
    };
    table_->push_back(setting);
  }
  if (setting.is_optional || setting.is_switch()) return {};
  const std::string first_choice = setting.range.substr(0, setting.range.find(','));
  return convert(setting.is_choice && columns.default_value.empty() ? first_choice
                                                                    : columns.default_value);
}

Flags::Flags(std::vector<Setting>* table) : SettingRows(table) {}

std::optional<std::string> Setting::argument(const Flags& flags) const {
  if (is_switch()) return format(flags) == "true" ? std::optional<std::string>("") : std::nullopt;
  return is_optional || flags.was_given(flag) ? format(flags) : std::nullopt;
}

std::vector<Setting> setting_table() {
  std::vector<Setting> table;
  const Flags appends_its_rows(&table);
  return table;
}

const Setting& find_setting(const std::vector<Setting>& table, const std::string& flag) {
  const auto found = std::ranges::find(table, flag, &Setting::flag);
  if (found == table.end()) refuse_unknown_flag(flag);
  return *found;
}

void refuse_unknown_flag(const std::string& flag) {
  const Suggestion nearest = suggest_flag(flag, setting_table());
  throw InputError(flag, nearest.is_close
                             ? "is not a flag of this program. Did you mean " + nearest.flag + "?"
                             : "is not a flag of this program; --help lists them");
}

takes::Choice<const models::Model*> model_choices() {
  takes::Choice<const models::Model*> choices;
  for (const auto* offered : {&available_models(), &models::built_in_language_models()}) {
    for (const models::Model& model : *offered) choices.emplace_back(model.name, &model);
  }
  return choices;
}

takes::Choice<nn::OptimizerKind> optimizer_choices() {
  using enum nn::OptimizerKind;
  return {{"sgd", sgd}, {"nesterov", nesterov}, {"adam", adam}, {"adamw", adamw}};
}

takes::Choice<nn::ScheduleKind> schedule_choices() {
  using enum nn::ScheduleKind;
  return {{"constant", constant}, {"step", step}, {"cosine", cosine}};
}

takes::Choice<nn::Precision> precision_choices() {
  using enum nn::Precision;
  return {{"fp32", fp32}, {"bf16", bf16}, {"fp16", fp16}};
}

takes::Choice<nn::Loss> loss_choices() {
  using enum nn::Loss;
  return {{"cross-entropy", cross_entropy}, {"bce", bce}, {"mse", mse}};
}

std::string name_of(nn::Loss loss) { return to_text(loss_choices(), loss); }
std::string name_of(nn::OptimizerKind optimizer) { return to_text(optimizer_choices(), optimizer); }
std::string name_of(nn::ScheduleKind schedule) { return to_text(schedule_choices(), schedule); }
std::string name_of(nn::Precision precision) { return to_text(precision_choices(), precision); }

std::string Setting::describe() const {
  std::string text = is_choice ? range : "";
  for (const std::string& part : {help, default_value.empty() ? "" : "Default: " + default_value}) {
    if (!part.empty()) text += (text.empty() || text.ends_with('\n') ? "" : ". ") + part;
  }
  return text;
}

}  // namespace roundel::train
