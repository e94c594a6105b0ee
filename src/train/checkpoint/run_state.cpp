#include "train/checkpoint/run_state.hpp"

#include <nlohmann/json.hpp>

namespace roundel::train {
namespace {

using Json = nlohmann::ordered_json;

// Each list serves both writing and reading. The names belong to the checkpoint format, so none
// may be renamed. Every checkpoint must have these fields, so a new one does not belong here.

void list_fields(Score& score, const auto& field) {
  field("loss_sum", score.loss_sum);
  field("correct", score.correct);
  field("in_top_five", score.in_top_five);
  field("targets", score.targets);
  field("samples", score.samples);
  field("corrupt", score.corrupt);
}

void list_fields(nn::StepState& state, const auto& field) {
  field("updates", state.updates);
  field("failures_in_a_row", state.failures_in_a_row);
  field("targets_offered", state.targets_seen);
  field("loss_scale", state.loss_scale);
  field("steps_at_this_scale", state.steps_at_this_scale);
}

void list_fields(Totals& totals, const auto& field) {
  list_fields(totals.score, field);
  field("step_seconds", totals.step_seconds);
}

void list_fields(Report& report, const auto& field) {
  field("step", report.step);
  field("epoch", report.epoch);
  field("seconds", report.seconds);
  field("lr", report.learning_rate);
  field("samples_per_s", report.samples_per_second);
  field("training", report.training);
  field("validation", report.validation);
}

void list_fields(PhaseTimes& times, const auto& field) {
  field("data", times.data);
  field("compute", times.compute);
  field("exchange", times.exchange);
  field("wait", times.wait);
  field("update", times.update);
}

void list_fields(RunState& state, const auto& field) {
  field("flags", state.flags);
  field("data", state.data);
  field("schedule_steps", state.schedule_steps);
  field("vocabulary", state.vocabulary);
  field("step", state.step);
  field("optimizer", state.optimizer);
  field("seconds", state.seconds);
  field("totals", state.totals);
  field("totals_at_last_record", state.recorded);
  field("totals_at_epoch_start", state.epoch_start);
  field("last_epoch", state.last_epoch);
  field("best_val_loss", state.best_validation_loss);
  field("epochs_since_best", state.epochs_since_best);
  field("median_samples_per_s", state.samples_per_second);
  field("median_step_seconds", state.step_times);
}

template <class Value>
constexpr bool is_plain = std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string> ||
                          std::is_same_v<Value, FlagValues>;

template <class Value>
void write_fields(Json& json, Value& value) {
  if constexpr (is_plain<Value>) {
    json = value;
  } else {
    list_fields(value, [&](const char* name, auto& member) { write_fields(json[name], member); });
  }
}

template <class Value>
void read_fields(const Json& json, Value& value) {
  if constexpr (is_plain<Value>) {
    json.get_to(value);
  } else {
    list_fields(value, [&](const char* name, auto& member) { read_fields(json.at(name), member); });
  }
}

}  // namespace

// JSON holds only UTF-8, but a path may be any bytes. A flag whose value is not UTF-8 is therefore
// stored a second time, as an array of bytes.
void to_json(Json& json, const RunState& state) {
  RunState copy = state;
  write_fields(json, copy);
  for (const auto& [flag, value] : state.flags) {
    if (Json::parse(dump_record(value)) == value) continue;
    json["flag_bytes"][flag] = std::vector<std::uint8_t>(value.begin(), value.end());
  }
  json["config"] = std::pair{state.config.values, state.config.history};
  if (!state.corrupt_probes.empty()) json["corrupt_probes"] = state.corrupt_probes;
  if (const HeldLines& held = state.held_metrics; !held.text.empty()) {
    json["held_metrics"] = std::pair{held.offset, held.text};
  }
}

void from_json(const Json& json, RunState& state) {
  read_fields(json, state);
  for (const auto& [flag, bytes] :
       json.value("flag_bytes", std::map<std::string, std::vector<std::uint8_t>>())) {
    state.flags[flag].assign(bytes.begin(), bytes.end());
  }
  std::tie(state.config.values, state.config.history) =
      json.value("config", std::pair<FlagValues, std::vector<std::string>>());
  state.corrupt_probes = json.value("corrupt_probes", state.corrupt_probes);
  std::tie(state.held_metrics.offset, state.held_metrics.text) =
      json.value("held_metrics", std::pair<std::uint64_t, std::string>());
}

std::string dump_record(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace roundel::train
