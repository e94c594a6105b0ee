#include "roundel/eval/eval.hpp"

#include <fmt/core.h>

#include <chrono>
#include <iostream>

#include "base/counts.hpp"
#include "data/formats/scan_progress.hpp"
#include "data/formats/strings.hpp"
#include "nn/backend/cuda_backend.hpp"
#include "roundel/common/run_record.hpp"
#include "roundel/eval/scores.hpp"
#include "roundel/launch.hpp"
#include "roundel/predict/image_model.hpp"
#include "train/batch_reader.hpp"
#include "train/checkpoint/run_folder.hpp"
#include "train/launch/console.hpp"
#include "train/launch/cpu_allocation.hpp"
#include "train/launch/host_limits.hpp"
#include "train/launch/job_end.hpp"

namespace roundel::tool {
namespace {

namespace fs = std::filesystem;

/// Returns the folder of the run that a model belongs to, if it is a run's folder or lies in one.
std::optional<fs::path> run_of(const std::string& weights) {
  fs::path folder =
      data::is_folder(weights) ? fs::path(weights) : fs::absolute(weights).parent_path();
  if (folder.filename() == train::run_files::checkpoints) folder = folder.parent_path();
  if (!data::path_exists(weights) || !data::path_exists(folder / train::run_files::metrics))
    return std::nullopt;
  return folder;
}

/// The stages of an evaluation. Only rank 0 reads the model, and only it prints.
class Evaluator {
 public:
  Evaluator(Context& context, const EvalArguments& arguments)
      : context_(context), arguments_(arguments) {}

  void run() {
    share_model();
    on_all_ranks([&] { open_data(); });
    const std::string own = "DATA: " + task_data_.validation_identity;
    const std::string roots = context_.broadcast_bytes(own, 0, "data");
    on_all_ranks([&] { train::check_same(own, roots); });
    Inference inference = load_model();
    ScoreSheet scores(*task_data_.validation, description_);
    on_all_ranks([&] { score_share(inference, scores); });
    context_.allreduce(scores.records(), Reduction::sum, "scores");
    on_root([&] { report(scores); });
  }

 private:
  void on_all_ranks(const std::function<void()>& work) {
    train::on_all_ranks(&context_, work, "eval");
  }
  void on_root(const std::function<void()>& work) {
    on_all_ranks([&] {
      if (context_.rank() == 0) work();
    });
  }
  void warn(const std::string& message) const {
    if (context_.rank() == 0) std::cerr << "warning: " << escape_controls(message) << '\n';
  }

  void share_model() {
    std::string shared;
    on_root([&] {
      if (arguments_.out && !data::is_folder(fs::absolute(*arguments_.out).parent_path())) {
        throw data::InputError("--out " + *arguments_.out, "is in a folder that does not exist");
      }
      stored_ = open_image_model(arguments_, std::cerr);
      if (const auto run = run_of(arguments_.weights)) {
        train::CheckpointFolder checkpoints(*run / train::run_files::checkpoints,
                                            [&](const std::string& text) { warn(text); });
        try {
          if (const auto newest = checkpoints.open_newest()) run_ = newest->state();
        } catch (const data::InputError&) {
          warn("no checkpoint of the run can be read, so its data is not known");
        }
      }
      shared = train::dump_record(Evaluation::array(
          {train::to_metadata(stored_.description), run_.flags, run_.corrupt_probes}));
    });
    const auto parts = nlohmann::ordered_json::parse(context_.broadcast_bytes(shared, 0, "model"));
    description_ = train::read_description(parts[0].get<data::Metadata>(), arguments_.weights);
    parts[1].get_to(run_.flags);
    parts[2].get_to(run_.corrupt_probes);
  }

  bool is_same_file(const std::optional<std::string>& path) const {
    std::error_code absent;
    return path && arguments_.data && fs::equivalent(*path, *arguments_.data, absent);
  }

  /// The data is opened as `train --init-from MODEL --steps 0` opens it.
  train::Flags choose_flags() {
    train::Flags trained;
    for (const train::Setting& row : train::setting_table()) {
      if (row.group == "Data" && run_.flags.contains(row.flag))
        row.parse(trained, run_.flags.at(row.flag));
    }
    train::Flags flags;
    if (!arguments_.data || is_same_file(trained.data) || is_same_file(trained.val_data)) {
      flags.encoding = trained.encoding;
      flags.image_dir = trained.image_dir;
      flags.image_column = trained.image_column;
    }
    flags.label_columns = trained.label_columns;
    if (arguments_.data) {
      flags.val_data = arguments_.data;
      if (trained.val_split && is_same_file(trained.data)) {
        data_remark_ = ", most of which the model was trained on";
        warn(
            fmt::format("the model was trained on most of {}. Leave that out to score only the "
                        "share that the run held out",
                        *arguments_.data));
      }
    } else if (run_.flags.empty()) {
      throw data::InputError("DATA", "is needed, since " + arguments_.weights +
                                         " is not from a run that has a checkpoint");
    } else if (trained.val_data) {
      flags.val_data = trained.val_data;
    } else {
      flags.data = trained.data.value_or(train::default_data);
      flags.val_split = trained.val_split;
    }
    for (const auto& [flag, given] : {std::pair{&flags.encoding, &arguments_.encoding},
                                      {&flags.image_dir, &arguments_.image_dir},
                                      {&flags.image_column, &arguments_.image_column},
                                      {&flags.label_columns, &arguments_.label_columns}}) {
      if (*given) *flag = *given;
    }
    flags.model = &train::offered_model(description_.name, arguments_.weights);
    flags.init_from = arguments_.weights;
    flags.steps = 0;
    flags.image_size = arguments_.image_size;
    flags.loss = description_.loss;
    const std::vector<train::Setting> table = train::setting_table();
    if (arguments_.loss) train::find_setting(table, "--loss").parse(flags, *arguments_.loss);
    return flags;
  }

  void open_data() {
    std::optional<data::ScanProgressDisplay> progress;
    if (context_.rank() == 0) progress.emplace();
    train::Flags flags;
    const auto warn_here = [&](const std::string& message) { train::warn(context_, message); };
    const CallDeadline deadline("for the data to be opened and indexed", context_.options());
    train::with_shared_indexes(context_, warn_here, [&] {
      flags = choose_flags();
      task_data_ = train::open_task_data(
          flags, description_, arguments_.data ? train::CorruptProbes() : run_.corrupt_probes);
    });
    if (!task_data_.validation) {
      throw data::InputError("DATA", "is needed, since the run had no validation data");
    }
    description_ = task_data_.description;
    for (const std::string& note : task_data_.notes) warn(note);
    const auto is_as_in_run = [&](const char* flag, const std::string& identity) {
      return arguments_.image_size ? label_identity(run_.data[flag]) == label_identity(identity)
                                   : run_.data[flag] == identity;
    };
    if (flags.val_split && context_.rank() == 0 &&
        !(is_as_in_run("--data", task_data_.training_identity) &&
          is_as_in_run("--val-data", task_data_.validation_identity))) {
      throw data::InputError(task_data_.training->source(),
                             "has changed since the run, so the samples that it held out are not "
                             "known. Give the data to score as DATA");
    }
  }

  std::unique_ptr<nn::Backend> make_backend(int threads) const {
    if (context_.gpu() < 0) return nn::make_cpu_backend(threads);
    try {
      return nn::make_cuda_backend(
          {.gpu = context_.gpu(), .while_waiting = [&context = context_] { context.check(); }});
    } catch (const nn::BackEndMissing& error) {
      throw data::InputError("--device", fmt::format("{}, or pass --device cpu", error.what()));
    }
  }

  Inference load_model() {
    const int threads = train::default_threads(context_, train::share_host_limits(context_));
    const nn::SampleShape input = task_data_.validation->extent();
    std::optional<nn::Graph> graph;
    std::vector<float> weights;
    std::unique_ptr<nn::Backend> backend;
    on_all_ranks([&] {
      try {
        graph = train::offered_model(description_.name, arguments_.weights)
                    .build({input, description_.classes});
      } catch (const nn::ShapeError& error) {
        throw data::InputError(task_data_.validation->source(),
                               fmt::format("samples of {} do not suit {}: {}", describe(input),
                                           description_.name, error.what()));
      }
      weights = context_.rank() == 0 ? train::load_weights(stored_.path, *graph)
                                     : std::vector<float>(graph->weight_count());
      backend = make_backend(threads);
    });
    context_.broadcast(weights, 0, "weights");
    return {std::move(backend), graph.value(), capacity(), weights, description_};
  }

  SampleRange share() const {
    return SampleRange{0, task_data_.validation->size()}.part(context_.rank(), context_.size());
  }
  int capacity() const {
    return static_cast<int>(std::clamp<std::int64_t>(share().size, 1, arguments_.batch_size));
  }

  void score_share(Inference& inference, ScoreSheet& scores) const {
    const data::Dataset& dataset = *task_data_.validation;
    const Batching batching{share().size, capacity()};
    const data::PrefetchOptions options{data::prefetch_threads(
        dataset, static_cast<int>(context_.core_share()), context_.gpu() >= 0)};
    train::BatchReader reader(context_);
    reader.start(dataset, std::make_unique<data::Prefetcher>(
                              dataset, capacity(), batching.steps_per_epoch(),
                              data::in_order(share().begin, share().size, capacity()), options));
    constexpr std::chrono::seconds between_lines{10};
    auto next_line = std::chrono::steady_clock::now() + between_lines;
    for (std::int64_t number = 1; number <= batching.steps_per_epoch(); ++number) {
      const data::Batch* batch = reader.next([] { return false; });
      if (batch == nullptr) std::rethrow_exception(reader.error());
      std::vector<float> outputs = inference.outputs(batch->samples, dataset.type());
      const std::size_t width = description_.classes;
      for (std::size_t row = 0; row < batch->indices.size(); ++row) {
        scores.add(batch->indices[row], std::span(outputs).subspan(row * width, width));
      }
      if (context_.rank() != 0 || std::chrono::steady_clock::now() < next_line) continue;
      next_line = std::chrono::steady_clock::now() + between_lines;
      std::cerr << fmt::format("scored {}% of {}\n", 100 * number / batching.steps_per_epoch(),
                               counted(dataset.size(), "sample"));
    }
  }

  /// The step is known for a checkpoint, and for the final weights of a run.
  Evaluation step() const {
    if (stored_.is_checkpoint) return train::CheckpointFile(stored_.path).state().step;
    const bool is_final = fs::path(stored_.path).filename() == train::run_files::model;
    return is_final && run_.step > 0 ? Evaluation(run_.step) : Evaluation();
  }

  void report(const ScoreSheet& scores) const {
    Evaluation result{{"model", stored_.name},
                      {"step", step()},
                      {"data", task_data_.validation->source() + data_remark_}};
    result.update(scores.figures());
    result["mistakes"] = scores.worst_mistakes(/*pictures=*/false);
    std::cout << (arguments_.json ? json_line(result) : format_evaluation(result)) << std::flush;
    if (!std::cout) throw data::SystemError("cannot write to standard output");

    const std::optional<fs::path> run = run_of(arguments_.weights);
    const bool is_run = run && data::is_folder(arguments_.weights);
    if (!arguments_.out && !is_run) return;
    const std::string path =
        arguments_.out ? *arguments_.out : (run.value_or("") / evaluation_file).string();
    result["mistakes"] = scores.worst_mistakes(/*pictures=*/true);
    try {
      data::write_atomically(path, {json_line(result)});
    } catch (const std::system_error& error) {
      if (arguments_.out) throw data::InputError("--out", error.what());
      return warn(fmt::format("the evaluation is not kept for roundel report: {}", error.what()));
    }
    std::cerr << escape_controls("wrote " + path +
                                 (arguments_.out ? ""
                                                 : "; to see it, run: roundel report " +
                                                       data::shell_quoted(arguments_.weights)))
              << '\n';
  }

  Context& context_;
  const EvalArguments& arguments_;
  train::StoredModel stored_;  ///< Only rank 0 has it.
  train::RunState run_;        ///< The other ranks get only its flags and corrupt samples.
  train::ModelDescription description_;
  train::TaskData task_data_;
  std::string data_remark_;
};

}  // namespace

int run_eval(Context& context, const EvalArguments& arguments) {
  int status = 0;
  try {
    Evaluator(context, arguments).run();
  } catch (const train::JobEnded& ended) {
    status = ended.status;
  }
  train::flush_output(std::chrono::seconds(5));
  return status;
}

}  // namespace roundel::tool
