#include "train/metrics/metrics_log.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "train/launch/job_end.hpp"

namespace roundel::train {
namespace {

using Json = nlohmann::ordered_json;

/// Tests whether the line belongs to work that the checkpoint holds, which will not be repeated.
bool precedes(const Json& entry, const MetricsLog::Start& start) {
  if (!entry.contains("step") || !entry["step"].is_number_integer()) return false;
  const auto step = entry["step"].get<std::int64_t>();
  if (step != start.step) return step < start.step;
  return start.epoch_is_closed || (entry.contains("kind") && entry["kind"] == "steps");
}

void add_events(EventFile& events, const Json& line, const Task& task, double seconds_ago) {
  EventFile::Scalars scalars;
  const auto add = [&](const std::string& tag, const std::string& key) {
    if (line.contains(key) && line[key].is_number())
      scalars.emplace_back(tag, line[key].get<float>());
  };
  // Each kind of line has its own group of tags, because a tag takes only one value a step.
  const std::string group = line.contains("kind") && line["kind"] == "steps" ? "train/" : "epoch/";
  const std::vector<Metric> metrics = task.metrics({});  // Only their names are used.
  add(group + "loss", "train_loss");
  if (!metrics.empty()) add(group + metrics[0].name, "train_" + metrics[0].name);
  add(group + "lr", "lr");
  add(group + "samples_per_s", "samples_per_s");
  add(group + "tokens_per_s", "tokens_per_s");
  add("val/loss", "val_loss");
  for (const Metric& metric : metrics) add("val/" + metric.name, "val_" + metric.name);
  events.add(line["step"].get<std::int64_t>(), seconds_ago, scalars);
}

/// Adds the lines that are to be kept to `events`, and returns their length in bytes.
std::uint64_t replay(const std::string& lines, const MetricsLog::Start& start, const Task& task,
                     EventFile& events) {
  std::istringstream file(lines);
  std::uint64_t length = 0;
  // A last line without a line break was cut short by a crash, and is dropped.
  for (std::string line; std::getline(file, line) && !file.eof();) {
    const Json entry = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    if (!precedes(entry, start)) break;
    const bool is_timed = entry.contains("seconds") && entry["seconds"].is_number();
    add_events(events, entry, task, is_timed ? start.seconds - entry["seconds"].get<double>() : 0);
    length += line.size() + 1;
  }
  return length;
}

}  // namespace

void add_scores(Json& json, const Report& report, const Task& task) {
  const auto add = [&](const std::string& prefix, const Score& score) {
    json[prefix + "_loss"] = score.targets > 0 ? Json(score.loss()) : Json();
    for (const Metric& metric : task.metrics(score)) {
      json[prefix + "_" + metric.name] = metric.value ? Json(*metric.value) : Json();
    }
    json[prefix + "_samples"] = score.samples - score.corrupt;
    json[prefix + "_corrupt_samples"] = score.corrupt;
  };
  add("train", report.training);
  add("val", report.validation);
}

MetricsLog::MetricsLog(std::string path, const Start& start, const Task& task, Warn warn)
    : path_(std::move(path)),
      task_(&task),
      warn_(std::move(warn)),
      file_(open_output(path_, O_RDWR | O_CREAT)),
      events_(std::filesystem::path(path_).parent_path()) {
  std::string lines = read_output(path_);
  const bool restores = !start.held.text.empty() && lines.size() >= start.held.offset;
  if (restores) lines = lines.substr(0, start.held.offset) + start.held.text;
  lines.resize(replay(lines, start, task, events_));
  length_ = restores ? std::min<std::uint64_t>(start.held.offset, lines.size()) : lines.size();
  unwritten_ = lines.substr(length_);
  change_output(path_, "cannot write", [&] {
    return ::ftruncate(file_.number(), static_cast<off_t>(length_)) == 0 ? 0 : errno;
  });
  flush_events(/*warns=*/false);  // If the failure lasts, the first append() reports it.
}

void MetricsLog::append(const char* kind, const Report& report) {
  const FileDeadline deadline("for the metrics to be written to " + path_);
  Json line = {{"kind", kind},
               {"step", report.step},
               {"epoch", report.epoch},
               {"seconds", report.seconds},
               {"lr", report.learning_rate},
               {"samples_per_s", report.samples_per_second}};
  if (report.tokens_per_second > 0) line["tokens_per_s"] = report.tokens_per_second;
  add_scores(line, report, *task_);
  add_events(events_, line, *task_, 0);
  const bool was_failing = std::exchange(is_failing_, true);
  unwritten_ += line.dump() + "\n";
  try {
    // Training must not wait out the retries again at each line of a long outage.
    write_lines(/*retries=*/!was_failing);
  } catch (const std::runtime_error& error) {
    if (was_failing) return;
    return warn_(fmt::format("{}. Its lines are held until it can be written", error.what()));
  }
  is_failing_ = false;
  flush_events();
}

void MetricsLog::close() {
  const FileDeadline deadline("for the metrics to be written to " + path_);
  try {
    if (!unwritten_.empty()) write_lines(/*retries=*/true);
  } catch (const std::runtime_error& error) {
    return warn_(fmt::format("{}. It lacks its last {} lines", error.what(),
                             std::ranges::count(unwritten_, '\n')));
  }
  flush_events();
}

// Each attempt starts after the last whole line, so it overwrites whatever a failed one left.
void MetricsLog::write_lines(bool retries) {
  if (retries) {
    data::write_at(file_, path_, length_, unwritten_);
  } else {
    ::lseek(file_.number(), static_cast<off_t>(length_), SEEK_SET);
    data::write_all(file_, path_, unwritten_);
  }
  length_ += std::exchange(unwritten_, {}).size();
}

void MetricsLog::flush_events(bool warns) {
  try {
    events_.flush();
    has_warned_of_events_ = false;
  } catch (const std::system_error& error) {
    if (!warns || std::exchange(has_warned_of_events_, true)) return;
    warn_(fmt::format("{}. Its events are held until it can", error.what()));
  }
}

void MetricsLog::sync() const { ::fdatasync(file_.number()); }

}  // namespace roundel::train
