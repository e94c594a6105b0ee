// The flags of each command of `roundel`. Only main.cpp includes this, as CLI11 is slow to compile.
#pragma once

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "base/exit_status.hpp"
#include "data/formats/strings.hpp"
#include "roundel/bench/bench.hpp"
#include "roundel/chat/chat.hpp"
#include "roundel/common/usage_error.hpp"
#include "roundel/doctor/doctor.hpp"
#include "roundel/eval/eval.hpp"
#include "roundel/generate/generate.hpp"
#include "roundel/generate/trained_model.hpp"
#include "roundel/merge/merge.hpp"
#include "roundel/options.hpp"
#include "roundel/pack/pack.hpp"
#include "roundel/predict/predict.hpp"
#include "roundel/report/report.hpp"
#include "roundel/run/run.hpp"
#include "roundel/scale/scale.hpp"
#include "roundel/tokenize/tokenize.hpp"

namespace roundel::tool {

struct Invocation {
  bool is_root;                        ///< Only rank 0 prints what all ranks would say alike.
  std::vector<std::string> passed_on;  ///< These are the words after --.
};

/// Runs a command whose flags have been parsed, and returns the exit status.
using Action = std::function<int(const Invocation&)>;

/// Messages quote the names of users' files, which must not forge a line or drive the terminal.
inline void print_error(const std::string& cause, const std::string& place = "") {
  std::cerr << "roundel: error" + place + ": " + escape_controls(cause) + "\n";
}

inline int refuse(bool is_root, const std::string& cause) {
  if (is_root) print_error(cause);
  return status_bad_input;
}

/// The commands that use MPI have nothing to save and never wait long, so a failure just exits.
inline Options tool_options() {
  Options options;
  options.timeout = std::chrono::minutes(5);
  options.on_failure = [](const Failure& failure) {
    // The first exit ends the job, so let the rank that found the fault print it first.
    if (!failure.found_here) std::this_thread::sleep_for(std::chrono::seconds(2));
    std::_Exit(status_failed);
  };
  return options;
}

template <class Number>
CLI::Validator in_range(Number min, Number max) {
  return CLI::Range(min, max).description("");
}

inline void add_encoding_flag(CLI::App& flags, std::optional<std::string>& target,
                              const std::string& subject) {
  flags.add_option("--encoding", target,
                   "Of " + subject + ". Default: UTF-8, or what a byte order mark says");
}

inline Action declare_bench(CLI::App& flags) {
  const auto args = std::make_shared<BenchArguments>();
  flags
      .add_option("CASE", args->cases,
                  "A number of bytes; COUNTxBYTES, for many tensors that each rank submits in its "
                  "own shuffled order; a model, for its gradient tensors in fp32 (" +
                      model_names() +
                      "); or idle, for the processor time that an idle context uses")
      ->required();
  flags.add_option("--runs", args->runs, "Calls to time. Default: 15 to 1,001, by the case's size")
      ->check(in_range(1, 1'000'000));
  flags.add_flag("--own-buffers", args->own_buffers,
                 "Use the caller's memory instead of the library's");
  flags.add_flag("--json", args->json, "Print one line of JSON for each case");
  return [args](const Invocation& invocation) {
    Context context(MPI_COMM_WORLD, tool_options());
    try {
      run_bench(context, *args);
    } catch (const UsageError& error) {
      // An exception that unwound the context would abort it instead of closing it.
      return refuse(invocation.is_root, error.what());
    }
    context.close();
    return 0;
  };
}

inline Action declare_doctor(CLI::App& flags) {
  const auto json = std::make_shared<bool>();
  flags.add_flag("--json", *json, "Print JSON instead of tables");
  flags.footer("Exit status: 0 no faults; 1 faults; 2 bad flags, or a launch that cannot work.");
  return
      [json](const Invocation&) { return run_doctor(tool_options(), *json) ? 0 : status_failed; };
}

inline constexpr const char* elastic_group = "Going on without a host";

inline void add_elastic_flags(CLI::App& flags, ElasticArguments& args) {
  flags.option_defaults()->group(elastic_group);
  CLI::Option* hostfile = flags.add_option(
      "--hostfile", args.hostfile,
      "A file with a line for each host: NAME, NAME:SLOTS or NAME slots=SLOTS. It may be edited "
      "while the job runs");
  flags
      .add_option("--host-discovery-script", args.discovery_script,
                  "A program or shell command that prints such lines. It runs every second")
      ->excludes(hostfile);
  flags.add_option("--min-np", args.min_ranks, "With fewer ranks than this, wait. Default: 1")
      ->check(in_range(1, max_slots));
  flags.add_option("--max-np", args.max_ranks, "Start no more ranks. Default: one for each slot")
      ->check(in_range(1, max_slots));
  flags
      .add_option("--slots-per-host", args.slots_per_host,
                  "For hosts that are listed without a number. Default: 1 for each mention")
      ->check(in_range(1, max_slots));
  flags
      .add_option("--blacklist-cooldown-range", args.cooldown_seconds,
                  "Seconds for which a host that failed is left out: at first, and at most after "
                  "doubling. Default: 30 1800")
      ->type_name("MIN MAX")
      ->check(in_range(1, 1'000'000));
  flags
      .add_option("--host-timeout", args.host_timeout_seconds,
                  "Seconds of silence after which a host of the running job is lost. Default: 10")
      ->check(in_range(2, 3600));
  flags
      .add_option("--start-timeout", args.start_timeout_seconds,
                  "Seconds that a probe of a host, or a listing, may take. Default: 30")
      ->check(in_range(1, 3600));
  flags
      .add_option("--elastic-timeout", args.wait_seconds,
                  "Seconds after which a wait for hosts ends with status 1. Default: no limit")
      ->check(in_range(0, 100'000'000));
}

inline Action declare_run(CLI::App& flags) {
  const auto args = std::make_shared<RunArguments>();
  flags
      .add_option("--restarts", args->restarts,
                  "How many times in a row without a newer checkpoint. Default: 3")
      ->check(in_range(0, 1'000'000));
  flags
      .add_option("--pause", args->pause_seconds,
                  "Seconds before the first restart, doubling up to a minute. Default: 1")
      ->check(in_range(0.0, 86400.0));
  add_elastic_flags(flags, args->elastic);
  flags.allow_extras();
  flags.footer(
      "Example: roundel run --restarts 5 -- mpirun -np 8 train --out runs/a\n"
      "         roundel run --hostfile hosts --min-np 4 -- mpirun train --out runs/a\n"
      "Status 2 (bad input) and 75 (stopped on request) are passed on, not retried.\n"
      "Ctrl-C saves and stops the job. A second Ctrl-C quits at once.");
  return [args, &flags](const Invocation& invocation) {
    if (flags.remaining_size() > 0) {
      throw UsageError("run does not take " + flags.remaining()[0] +
                       ". The launcher's command goes after --");
    }
    for (const CLI::Option* flag : flags.parse_order()) {
      if (args->elastic.has_host_list() || flag->get_group() != elastic_group) continue;
      throw UsageError(flag->get_name() + " needs --hostfile or --host-discovery-script");
    }
    args->command = invocation.passed_on;
    return run_with_restarts(*args);
  };
}

inline Action declare_pack(CLI::App& flags) {
  const auto args = std::make_shared<PackArguments>();
  flags
      .add_option("SOURCE", args->source,
                  "A folder with a folder of images for each class, or other data that train "
                  "reads")
      ->required();
  flags.add_option("TARGET", args->target, "A folder for train.rec and val.rec, or one .rec file")
      ->required();
  CLI::Option* resize =
      flags
          .add_option("--resize", args->resize,
                      "Shrink images to this shorter side. Default: keep them as they are")
          ->check(in_range(1, 65500));
  flags
      .add_option("--quality", args->quality,
                  "Of the JPEG images that are shrunk, 1 to 100. Default: 95")
      ->check(in_range(1, 100))
      ->needs(resize);
  add_encoding_flag(flags, args->encoding, "a list of class names or a CSV file");
  flags.add_option("--image-dir", args->image_dir, "Where the images of a CSV file are");
  flags.add_option("--image-column", args->image_column,
                   "Its column of images, by header or number");
  flags.add_option("--label-columns", args->label_columns, "Its column of labels");
  flags.add_flag("--force", args->force, "Replace files that are already there");
  return [args](const Invocation&) {
    run_pack(*args, std::cout, std::cerr);
    return 0;
  };
}

inline Action declare_tokenize(CLI::App& flags) {
  const auto args = std::make_shared<TokenizeArguments>();
  flags.add_option("MODEL", args->model, "A Hugging Face folder, or ORG/NAME in the local cache")
      ->required();
  flags.add_option("FILE", args->files, "Text, JSON lines with \"text\", or a folder of them")
      ->required();
  flags.add_option("--out", args->out, "The .bin file to write")->required();
  add_encoding_flag(flags, args->encoding, "the files");
  flags.add_flag("--force", args->force, "Replace a file that is already there");
  return [args](const Invocation&) {
    run_tokenize(*args, std::cout, std::cerr);
    return 0;
  };
}

inline void add_model_flags(CLI::App& flags, ModelArguments& args, const std::string& texts) {
  flags.add_option("--classes", args.class_list,
                   "A text file with one class name a line. Default: the model's own names");
  add_encoding_flag(flags, args.encoding, texts);
  flags.add_option("--model", args.model, "The architecture. Default: recognised from the file");
  flags
      .add_option("--image-size", args.image_size,
                  "The side of the model's input. Default: as in training")
      ->check(in_range(1, 4096));
}

inline Action declare_predict(CLI::App& flags) {
  const auto args = std::make_shared<PredictArguments>();
  flags
      .add_option("WEIGHTS", args->weights,
                  "A run's folder, a safetensors file, a Hugging Face folder, or ORG/NAME")
      ->required();
  flags.add_option("IMAGE", args->images, "Image files, or folders to search for them")->required();
  flags.add_option("--top,-k", args->top, "How many classes to show. Default: 5")
      ->check(in_range(1, 1'000'000));
  flags.add_flag("--json", args->json, "Print one line of JSON for each image");
  flags.add_flag("--csv", args->csv, "Print a table for a spreadsheet")->excludes("--json");
  add_model_flags(flags, *args, "that file");
  return [args](const Invocation&) {
    run_predict(*args, std::cout, std::cerr);
    return 0;
  };
}

inline Action declare_eval(CLI::App& flags) {
  const auto args = std::make_shared<EvalArguments>();
  const auto device = std::make_shared<std::string>("auto");
  flags
      .add_option("MODEL", args->weights,
                  "A run's folder, a safetensors file, a Hugging Face folder, or ORG/NAME")
      ->required();
  flags.add_option("DATA", args->data,
                   "Labelled data, as train takes it; of train and val, the latter. Default: what "
                   "the run validated on");
  flags.add_flag("--json", args->json, "Print JSON instead of tables");
  flags.add_option("--out", args->out,
                   "Write the JSON, with pictures of the worst mistakes, to this file. Default: "
                   "evaluation.json in the run's folder, for roundel report");
  flags.add_option("--batch-size", args->batch_size, "Samples in a pass on each rank. Default: 32")
      ->check(in_range(1, 1 << 16));
  flags.add_option("--device", *device, "Default: auto, a GPU if each rank has one")
      ->check(CLI::IsMember({"auto", "cpu", "cuda"}));
  flags.add_option("--loss", args->loss, "cross-entropy, bce or mse. Default: the model's own");
  add_model_flags(flags, *args, "that file, and of a CSV file");
  flags.option_defaults()->group("For a CSV file");
  flags.add_option("--image-dir", args->image_dir, "Where its images are. Default: beside it");
  flags.add_option("--image-column", args->image_column, "The column that names the images");
  flags.add_option("--label-columns", args->label_columns, "The columns of labels or targets");
  return [args, device](const Invocation&) {
    Options options = tool_options();
    options.timeout = Options().timeout;  // One rank's share may take much longer than another's.
    options.device = *device == "auto"  ? DeviceChoice::automatic
                     : *device == "cpu" ? DeviceChoice::cpu
                                        : DeviceChoice::cuda;
    Context context(MPI_COMM_WORLD, options);
    const int status = run_eval(context, *args);
    context.close();
    return status;
  };
}

inline void add_generation_flags(CLI::App& flags, GenerateArguments& args) {
  flags
      .add_option("MODEL", args.model,
                  "A run's folder, model file or checkpoint, a Hugging Face folder, or ORG/NAME")
      ->required();
  flags
      .add_option("--temperature", args.sampling.temperature,
                  "Above 0, draw at random. Default: the likeliest")
      ->check(in_range(0.0, 100.0));
  flags.add_option("--seed", args.sampling.seed, "Of those draws. Default: 0");
  flags.option_defaults()->group("For language models");
  flags
      .add_option("--top-k", args.sampling.top_k, "Draw from only so many of the likeliest tokens")
      ->check(in_range(0, 1'000'000));
  flags
      .add_option("--top-p", args.sampling.top_p,
                  "Draw from the likeliest that together have this probability")
      ->check(in_range(0.0, 1.0));
  flags.add_option("--max-new-tokens", args.max_new_tokens, "Default: 256")
      ->check(in_range(0, 1'000'000));
  flags.add_option("--tokenizer", args.tokenizer, "A folder or ORG/NAME. Default: the model's");
}

inline Action declare_generate(CLI::App& flags) {
  const auto args = std::make_shared<GenerateArguments>();
  flags.add_option("--prompt", args->prompt, "The text to continue")->required();
  add_generation_flags(flags, *args);
  return [args](const Invocation&) {
    run_generate(*args, std::cout, std::cerr);
    return 0;
  };
}

inline Action declare_chat(CLI::App& flags) {
  const auto args = std::make_shared<GenerateArguments>();
  add_encoding_flag(flags, args->encoding, "the questions");
  add_generation_flags(flags, *args);
  flags.add_option("--system", args->system, "The system message. Default: the template's");
  return [args, &flags](const Invocation&) {
    const bool prompts = ::isatty(STDIN_FILENO) != 0;
    if (is_language_model(args->model)) {
      run_language_chat(*args, std::cin, std::cout, std::cerr, prompts);
      return 0;
    }
    for (const std::string name :
         {"--top-k", "--top-p", "--max-new-tokens", "--tokenizer", "--system"}) {
      if (flags.count(name) > 0) throw UsageError(name + ": applies only to language models");
    }
    run_chat({args->model, args->sampling.temperature, args->sampling.seed, args->encoding},
             std::cin, std::cout, std::cerr, prompts);
    return 0;
  };
}

inline Action declare_merge(CLI::App& flags) {
  const auto args = std::make_shared<MergeArguments>();
  flags.add_option("MODEL", args->model, "An adapter's folder, or a run's folder or checkpoint")
      ->required();
  flags.add_option("--out", args->out, "A new folder")->required();
  return [args](const Invocation&) {
    run_merge(*args, std::cerr);
    return 0;
  };
}

inline Action declare_report(CLI::App& flags) {
  const auto args = std::make_shared<ReportArguments>();
  flags.add_option("RUN_DIR", args->folders, "The --out of a run, or of several to compare")
      ->required();
  flags.add_option("--out", args->out,
                   "Default: report.html in the run, or comparison.html in the last");
  return [args](const Invocation&) {
    run_report(*args, std::cout);
    return 0;
  };
}

inline Action declare_scale(CLI::App& flags) {
  const auto args = std::make_shared<ScaleArguments>();
  flags.allow_extras();
  flags.footer(
      "Example: roundel scale --link 10Gbit/s -- --model resnet50 --data synthetic "
      "--batch-size 16");
  CLI::Option* from = flags.add_option("--from", args->from,
                                       "Folders of finished runs, to use instead of training");
  flags
      .add_option("--ranks", args->ranks,
                  "Such as 1,2,6. Default: doubling up to Slurm's tasks, the GPUs or the cores")
      ->delimiter(',')
      ->check(in_range(1, 1'000'000));
  flags.add_option("--launcher", args->launcher,
                   "Such as 'srun --mpi=pmix -n {ranks}'. Default: mpirun");
  flags.add_option("--program", args->program,
                   "Your own build of train. Default: the one beside this program");
  flags
      .add_option("--seconds", args->seconds,
                  "About how long a run trains, without --steps or --epochs. Default: 10")
      ->check([](const std::string& text) {
        return std::atof(text.c_str()) > 0 ? "" : "must be above 0";
      });
  flags.add_option("--keep", args->keep, "Keep the runs in this folder, as ranks-N");
  for (const char* name : {"--ranks", "--launcher", "--program", "--seconds", "--keep"}) {
    flags.get_option(name)->excludes(from);
  }
  flags.add_flag("--json", args->json, "Print JSON instead of a table");

  flags.option_defaults()->group("Predictions");
  CLI::Option* link = flags.add_option("--link", args->link,
                                       "Predict nodes with this link, such as 1Gbit/s or 10GB/s");
  flags.add_option("--nodes", args->nodes, "Default: 2,4,8,16")
      ->delimiter(',')
      ->check(in_range(1, 100'000));
  flags
      .add_option("--ranks-per-node", args->ranks_per_node,
                  "Default: the most that were measured on one")
      ->check(in_range(1, 10'000));
  flags.add_option("--latency", args->latency, "One way. Default: " + args->latency);
  flags.add_option("--core-rate", args->core_rate,
                   "How fast one core exchanges over TCP. Default: " + args->core_rate);
  flags.add_flag("--spare-core", args->spare_core,
                 "Each rank has a core to spare for the exchange, as is assumed on GPUs");
  for (const char* name :
       {"--nodes", "--ranks-per-node", "--latency", "--core-rate", "--spare-core"}) {
    flags.get_option(name)->needs(link);
  }

  return [args, &flags](const Invocation& invocation) {
    if (flags.remaining_size() > 0) {
      throw UsageError(flags.remaining()[0] +
                       ": is not a flag of scale. Those of train go after --");
    }
    args->train_flags = invocation.passed_on;
    return run_scale(*args, std::cout);
  };
}

}  // namespace roundel::tool
