#include "train/metrics/banner.hpp"

#include <fmt/core.h>

#include "base/counts.hpp"
#include "data/formats/printable.hpp"
#include "train/tasks/class_matching.hpp"

namespace roundel::train {
namespace {

std::string describe_data(const TaskData& task_data) {
  if (task_data.has_no_data)
    return "none, so the weights are only saved; --val-data evaluates them";
  const data::Dataset* validation = task_data.validation.get();
  return fmt::format("{}: {} of {}, {} for validation{}", task_data.training->source(),
                     counted(task_data.training->size(), "sample"),
                     describe(task_data.training->extent()),
                     validation != nullptr ? grouped(validation->size()) : "none",
                     validation != nullptr ? " from " + validation->source() : "");
}

}  // namespace

std::vector<std::string> banner_lines(const Settings& settings, const TaskData& task_data,
                                      const Summary& job) {
  std::vector<std::string> lines;
  std::int64_t learned = 0;
  for (const nn::Parameter& parameter : settings.graph.parameters()) {
    if (parameter.role != nn::Role::statistic)
      learned += static_cast<std::int64_t>(parameter.count());
  }
  lines.push_back(fmt::format("model   {}, {}, {} {}", settings.model,
                              counted(learned, "parameter"), task_data.classes,
                              task_data.task->output_noun()));
  if (const ClassNames& names = task_data.description.class_names; !names.empty()) {
    lines.push_back("classes " + list_classes(names));
  }
  lines.push_back("data    " + describe_data(task_data));
  if (const std::string baseline = task_data.task->describe_baseline(task_data);
      !baseline.empty()) {
    lines.push_back("        " + baseline);
  }
  std::string detail = job.tf32 ? "TF32 allowed" : "full fp32";
  if (settings.precision != nn::Precision::fp32) detail = job.precision;
  if (job.gpu_path.empty()) {
    detail =
        counted(job.threads, "thread") + " a rank" +
        (settings.precision == nn::Precision::fp32 ? "" : ", convolutions in " + job.precision);
  }
  lines.push_back(fmt::format("job     {} on {}, device {}, {}", counted(job.ranks, "rank"),
                              counted(job.nodes, "node"), job.device, detail));
  if (!job.exchange.empty()) lines.push_back("        exchanging with " + job.exchange);
  lines.push_back(fmt::format(
      "recipe  {}, global batch {}, micro-batch {}{}, {}, rate {:g}, {} schedule, {} of warm-up",
      counted(settings.steps, "step"), grouped(settings.batching.global_batch),
      grouped(settings.capacity), settings.passes > 1 ? " x " + grouped(settings.passes) : "",
      name_of(settings.optimizer.kind), settings.schedule.peak_rate,
      name_of(settings.schedule.kind), counted(settings.schedule.warmup_steps, "step")));
  if (job.first_step > 0) lines.push_back(fmt::format("resume  from step {}", job.first_step));
  for (std::string& line : lines) line = data::printable(line);
  return lines;
}

}  // namespace roundel::train
