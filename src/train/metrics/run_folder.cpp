#include "train/metrics/run_folder.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <cmath>
#include <ctime>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "data/formats/printable.hpp"
#include "roundel/train/input_error.hpp"
#include "train/metrics/output_files.hpp"

namespace roundel::train {
namespace {

using data::InputError;
using Json = nlohmann::ordered_json;
namespace fs = std::filesystem;

constexpr const char* model_name = "model.safetensors";
constexpr const char* best_name = "best.safetensors";
constexpr const char* summary_name = "summary.json";
constexpr const char* metrics_name = "metrics.jsonl";
constexpr const char* checkpoints_name = "checkpoints";

std::string name_of_new_run(const std::string& model) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 32> stamp{};
  std::strftime(stamp.data(), stamp.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  return "runs/" + model + "-" + stamp.data();
}

void make_folders(const std::string& path) {
  change_output("--out " + path, "cannot create the folder", [&] {
    std::error_code error;
    fs::create_directories(path, error);
    return error.value();
  });
}

/// Makes a folder named `stem`, or `stem`-2 and so on if that exists.
std::string make_fresh_folder(const std::string& stem) {
  for (int attempt = 1;; ++attempt) {
    std::string path = attempt == 1 ? stem : stem + "-" + std::to_string(attempt);
    bool is_new = false;
    change_output(path, "cannot create the folder; choose another with --out", [&] {
      std::error_code error;
      is_new = fs::create_directories(path, error);
      return error.value();
    });
    if (is_new) return path;
  }
}

std::string rescue_folder_of(const std::string& path) {
  return (fs::absolute(path) / "").lexically_normal().parent_path().string() + "-rescued";
}

bool holds(const std::string& folder, const char* name) {
  return data::link_status(fs::path(folder) / name).has_value();
}

/// The name of any file that a run has left in the folder, or null.
const char* earlier_output(const std::string& folder) {
  for (const char* name : {model_name, summary_name, metrics_name, checkpoints_name, best_name}) {
    if (holds(folder, name)) return name;
  }
  return nullptr;
}

void refuse_earlier_output(const std::string& folder) {
  if (const char* name = earlier_output(folder)) {
    throw InputError("--out " + folder, std::string("already holds ") + name +
                                            " from an earlier run. Pass --resume to continue it, "
                                            "choose another folder, or remove it");
  }
}

Json in_milliseconds(const auto& times) {
  return {{"data", 1e3 * times.data},
          {"compute", 1e3 * times.compute},
          {"exchange", 1e3 * times.exchange},
          {"wait", 1e3 * times.wait},
          {"update", 1e3 * times.update}};
}

void add_profile(Json& json, const Profile& profile) {
  const JobFigures& job = profile.figures;
  Json by_rank = Json::array();
  for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
    by_rank.push_back({{"rank", rank}, {"host", job.hosts[rank]}});
    by_rank.back().update(in_milliseconds(job.ranks[rank].mean));
  }
  json["step_ms_by_rank"] = std::move(by_rank);
  json["step_wall_ms"] = 1e3 * job.ranks.front().wall;
  json["verdict"] = {{"limit", to_string(profile.verdict.limit)}, {"text", profile.verdict.text}};
  json["exchanged_bytes_per_step"] = std::llround(job.ranks.front().bytes);
}

}  // namespace

RunFolder::RunFolder(std::string path, std::chrono::milliseconds patience)
    : path_(std::move(path)), lock_(path_, patience) {}

RunFolder RunFolder::create(const std::optional<std::string>& path, const std::string& model) {
  const std::string chosen = path ? *path : make_fresh_folder(name_of_new_run(model));
  make_folders(chosen);
  // A folder that is refused gains no lock file.
  if (!holds(chosen, FolderLock::file_name)) refuse_earlier_output(chosen);
  RunFolder folder(chosen, {});
  refuse_earlier_output(chosen);
  // Where there are no locks, this stops one of two new jobs that get this far together.
  open_output(folder.file(metrics_name), O_WRONLY | O_CREAT | O_EXCL);
  return folder;
}

RunFolder RunFolder::create_beside(const std::string& path) {
  return create(make_fresh_folder(rescue_folder_of(path)), "");
}

void RunFolder::refuse_rescued_run(const std::string& path) {
  const std::string rescue = rescue_folder_of(path);
  if (!holds(rescue, checkpoints_name)) return;
  throw InputError("--out " + path,
                   fmt::format("holds no checkpoint, but a job that lost this folder has saved its "
                               "work beside it. Continue with --resume --out {}, or remove that "
                               "folder to start afresh",
                               data::shell_quoted(rescue)));
}

std::optional<RunFolder> RunFolder::reopen(const std::string& path) {
  if (earlier_output(path) == nullptr) return std::nullopt;
  // The ranks of a job whose launcher was killed outlive it by a second or so.
  return RunFolder(path, std::chrono::seconds(3));
}

std::string RunFolder::file(const char* name) const { return fs::path(path_) / name; }

std::string RunFolder::model_path() const { return file(model_name); }

std::string RunFolder::checkpoints_path() const { return file(checkpoints_name); }

std::string RunFolder::best_path() const { return file(best_name); }

bool RunFolder::holds_model() const { return holds(path_, model_name) || holds(path_, best_name); }

std::optional<RunFolder::FinishedRun> RunFolder::finished_run() const {
  if (!holds(path_, model_name) || !holds(path_, summary_name)) return std::nullopt;
  try {
    const Json json = Json::parse(read_output(file(summary_name)));
    return FinishedRun{json.at("model").get<std::string>(), json.at("steps").get<std::int64_t>()};
  } catch (const Json::exception&) {  // It is not what a run writes.
    return std::nullopt;
  }
}

MetricsLog RunFolder::begin(const RunState& start, const Task& task) const {
  remove_output(file(summary_name));
  // An earlier model stays until it is replaced, unless it is that of a run of no steps.
  if (start.step == 0) remove_output(model_path());
  return {file(metrics_name), start, task};
}

void RunFolder::write_summary(const Summary& summary, const Profile& profile,
                              const Task& task) const {
  Json json = {{"version", ROUNDEL_VERSION},
               {"model", summary.model},
               {"ranks", summary.ranks},
               {"nodes", summary.nodes},
               {"device", summary.device},
               {"gpu_path", summary.gpu_path.empty() ? Json() : Json(summary.gpu_path)},
               {"dtype", summary.precision},
               {"exchange_method", summary.exchange.empty() ? "plain" : summary.exchange},
               {"tf32", summary.tf32},
               {"nondeterministic", summary.nondeterministic},
               {"threads", summary.threads},
               {"seed", summary.seed},
               {"steps", summary.last_epoch.step},
               {"epochs", summary.last_epoch.epoch},
               {"global_batch", summary.global_batch},
               {"seconds", summary.last_epoch.seconds},
               {"samples_per_s", summary.samples_per_second}};
  add_scores(json, summary.last_epoch, task);
  for (const Metric& metric : summary.task_metrics) {
    json[metric.name] = metric.value ? Json(*metric.value) : Json();
  }
  json["skipped_steps"] = summary.skipped_steps;
  json["loss_scale"] = summary.loss_scale;
  json["stopped_early"] = summary.stopped_early;
  json["learning_warning"] =
      summary.learning_warning.empty() ? Json() : Json(summary.learning_warning);
  json["peak_rss_mib"] = summary.peak_rss_mib;
  json["step_ms"] = in_milliseconds(summary.step_times);
  add_profile(json, profile);
  json["buckets"] = Json::array();
  for (const BucketFigures& bucket : summary.buckets) {
    json["buckets"].push_back({{"bytes", bucket.bytes}, {"ready_ms", 1e3 * bucket.ready}});
  }
  json["resumed_from"] = summary.first_step > 0 ? Json(summary.first_step) : Json();
  json["checkpoints"] = {{"written", summary.saving.written},
                         {"failed", summary.saving.failed},
                         {"longest_pause_ms", 1e3 * summary.saving.longest_pause},
                         {"longest_write_ms", 1e3 * summary.saving.longest_write}};
  // A host's name need not be UTF-8.
  const std::string text =
      json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  data::write_atomically(file(summary_name), {text, "\n"});
}

}  // namespace roundel::train
