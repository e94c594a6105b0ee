#include "train/metrics/metrics_log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "train/metrics/output_files.hpp"

namespace roundel::train {
namespace {

using Json = nlohmann::ordered_json;

bool precedes(const Json& entry, const RunState& start) {
  if (!entry.contains("step") || !entry["step"].is_number_integer()) return false;
  const auto step = entry["step"].get<std::int64_t>();
  if (step != start.step) return step < start.step;
  return start.epoch_is_closed() || (entry.contains("kind") && entry["kind"] == "steps");
}

void add_events(EventFile& events, const Json& line, double seconds_ago) {
  EventFile::Scalars scalars;
  const auto add = [&](const std::string& tag, const char* key) {
    if (line.contains(key) && line[key].is_number())
      scalars.emplace_back(tag, line[key].get<float>());
  };
  // A step may have a line of each kind, and a tag must have one value a step.
  const std::string group = line.contains("kind") && line["kind"] == "steps" ? "train/" : "epoch/";
  add(group + "loss", "train_loss");
  add(group + "accuracy", "train_accuracy");
  add(group + "lr", "lr");
  add(group + "samples_per_s", "samples_per_s");
  add("val/loss", "val_loss");
  add("val/accuracy", "val_accuracy");
  add("val/top5_accuracy", "val_top5_accuracy");
  events.add(line["step"].get<std::int64_t>(), seconds_ago, scalars);
}

/// Adds the lines that are to be kept to `events`, and returns their length.
std::uint64_t replay(const std::string& path, const RunState& start, EventFile& events) {
  std::istringstream file(read_output(path));
  std::uint64_t length = 0;
  // A line that runs into the end of the file is torn.
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!precedes(entry, start)) break;
    const bool is_timed = entry.contains("seconds") && entry["seconds"].is_number();
    add_events(events, entry, is_timed ? start.seconds - entry["seconds"].get<double>() : 0);
    length += line.size() + 1;
  }
  return length;
}

}  // namespace

void add_scores(Json& json, const Report& report, const Task& task) {
  const auto add = [&](const std::string& prefix, const Score& score) {
    const auto mean = [&](double value) { return score.targets > 0 ? Json(value) : Json(); };
    json[prefix + "_loss"] = mean(score.loss());
    for (const Metric& metric : task.metrics(score)) {
      json[prefix + "_" + metric.name] = metric.value ? Json(*metric.value) : Json();
    }
    json[prefix + "_samples"] = score.samples - score.corrupt;
    json[prefix + "_corrupt_samples"] = score.corrupt;
  };
  add("train", report.training);
  add("val", report.validation);
}

MetricsLog::MetricsLog(std::string path, const RunState& start, const Task& task)
    : task_(task),
      path_(std::move(path)),
      file_(open_output(path_, O_RDWR | O_CREAT)),
      events_(std::filesystem::path(path_).parent_path()) {
  length_ = replay(path_, start, events_);
  change_output(path_, "cannot write", [&] {
    return ::ftruncate(file_.number(), static_cast<off_t>(length_)) == 0 ? 0 : errno;
  });
  flush_events();
  events_are_failing_ = false;  // If they are, the first append() says so.
}

std::string MetricsLog::append(const char* kind, const Report& report) {
  Json line = {{"kind", kind},          {"step", report.step},
               {"epoch", report.epoch}, {"seconds", report.seconds},
               {"lr", report.rate},     {"samples_per_s", report.samples_per_second}};
  add_scores(line, report, task_);
  add_events(events_, line, 0);
  const bool was_failing = !unwritten_.empty();
  unwritten_ += line.dump() + "\n";
  try {
    // Training must not wait out the retries again at each line of a long outage.
    write_lines(/*retries=*/!was_failing);
  } catch (const std::runtime_error& error) {
    return was_failing
               ? ""
               : fmt::format("{}. Its lines are held until it can be written", error.what());
  }
  return flush_events();
}

std::string MetricsLog::close() {
  try {
    if (!unwritten_.empty()) write_lines(/*retries=*/true);
  } catch (const std::runtime_error& error) {
    return fmt::format("{}. It lacks its last {} lines", error.what(),
                       std::ranges::count(unwritten_, '\n'));
  }
  return flush_events();
}

// Each attempt starts at the end of the last whole line, and so covers what a failed one left.
void MetricsLog::write_lines(bool retries) {
  if (retries) {
    data::write_at(file_, path_, length_, unwritten_);
  } else {
    ::lseek(file_.number(), static_cast<off_t>(length_), SEEK_SET);
    data::write_all(file_, path_, unwritten_);
  }
  length_ += std::exchange(unwritten_, {}).size();
}

std::string MetricsLog::flush_events() {
  try {
    events_.flush();
  } catch (const std::system_error& error) {
    if (std::exchange(events_are_failing_, true)) return {};
    return fmt::format("{}. Its events are held until it can", error.what());
  }
  events_are_failing_ = false;
  return {};
}

void MetricsLog::sync() const { ::fdatasync(file_.number()); }

}  // namespace roundel::train
