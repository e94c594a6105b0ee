# libroundel-train. It reaches libroundel through the public headers only.

# Debian's oneDNN has no usable pkg-config or CMake file.
dnnl = cpp.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.hpp')
train_dependencies = [dnnl, dependency('openmp'), roundel_data_dep, fmt, mpi, threads]

roundel_nn = static_library(
  'roundel-nn',
  files(
    '../models/inception.cpp',
    '../models/models.cpp',
    '../models/resnet.cpp',
    '../models/vgg.cpp',
    '../nn/graph.cpp',
    '../nn/memory_plan.cpp',
    '../nn/network.cpp',
    '../nn/onednn/batch_norm.cpp',
    '../nn/onednn/convolution.cpp',
    '../nn/onednn/cpu_kernels.cpp',
    '../nn/onednn/linear.cpp',
    '../nn/onednn/patch_convolution.cpp',
    '../nn/onednn/pooled_convolution.cpp',
    '../nn/onednn/pooling.cpp',
    '../nn/onednn/row_kernels.cpp',
    '../nn/onednn/simple_layers.cpp',
    '../nn/onednn/winograd_convolution.cpp',
    '../nn/optimizer.cpp',
    '../nn/packing.cpp',
    '../nn/schedule.cpp',
    '../nn/sequence_layers.cpp',
    '../nn/stages.cpp',
  ),
  # These change no value. They let loops with a square root or a comparison be vectorised.
  cpp_args: ['-fno-math-errno', '-fno-trapping-math'],
  include_directories: [public_include, source_include],
  dependencies: train_dependencies,
)

roundel_train = static_library(
  'roundel-train-parts',
  files(
    'additions.cpp',
    'agreement.cpp',
    'banner.cpp',
    'batch_source.cpp',
    'best_weights.cpp',
    'bucket_times.cpp',
    'build_description.cpp',
    'checkpoint_file.cpp',
    'checkpoint_folder.cpp',
    'checkpoint_writer.cpp',
    'class_matching.cpp',
    'console.cpp',
    'dialogue_inputs.cpp',
    'earlier_run.cpp',
    'event_file.cpp',
    'exchange.cpp',
    'exchange_method.cpp',
    'file_deadline.cpp',
    'flags.cpp',
    'folder_lock.cpp',
    'health.cpp',
    'host_limits.cpp',
    'initial_weights.cpp',
    'inputs.cpp',
    'job_end.cpp',
    'labelled_inputs.cpp',
    'lap_queue.cpp',
    'learning_check.cpp',
    'memory_check.cpp',
    'metrics_log.cpp',
    'model_description.cpp',
    'output_files.cpp',
    'overwrite_check.cpp',
    'phase_spans.cpp',
    'preparation.cpp',
    'program.cpp',
    'progress.cpp',
    'replica.cpp',
    'replica_state.cpp',
    'resumption.cpp',
    'run_folder.cpp',
    'run_state.cpp',
    'sample_checks.cpp',
    'sample_order.cpp',
    'settings.cpp',
    'step_log.cpp',
    'step_timer.cpp',
    'stop_request.cpp',
    'stop_signals.cpp',
    'stored_model.cpp',
    'terminal.cpp',
    'thread_count.cpp',
    'time_limit.cpp',
    'training_loop.cpp',
    'weights_file.cpp',
  ),
  # Nothing here is hot, and CLI11 and JSON are slow to optimise.
  override_options: light_optimization,
  include_directories: [public_include, source_include],
  dependencies: [train_dependencies, cli11, json],
)

# Without libroundel and a GPU back end, which the tests link in forms of their own.
train_parts_dep = declare_dependency(
  link_with: [roundel_train, roundel_nn],
  include_directories: [public_include, source_include],
  dependencies: train_dependencies,
)

cuda_entry = static_library(
  'roundel-train-cuda-entry',
  has_gpu_trainer ? '../nn/cuda_loader.cpp' : '../nn/no_cuda.cpp',
  include_directories: [public_include, source_include],
  dependencies: has_gpu_trainer ? dl : [],
)
roundel_train_dep = declare_dependency(link_with: cuda_entry,
                                       dependencies: [train_parts_dep, roundel_dep])
# For a program that is to find the back end's module in the build folder.
with_gpu_trainer = (has_gpu_trainer
                    ? {'link_depends': gpu_trainer_module, 'build_rpath': gpu_trainer_folder} : {})

# For users' own models.
train_exports = meson.current_source_dir() / '../packaging/train_exports.map'
roundel_train_library = shared_library(
  'roundel-train',
  link_whole: [roundel_train, roundel_nn, cuda_entry],
  dependencies: [train_dependencies, roundel_dep],
  link_args: '-Wl,--version-script=' + train_exports,
  version: meson.project_version(),
  install: true,
  install_rpath: '$ORIGIN',
  kwargs: with_gpu_trainer,
)
meson.override_dependency('roundel-train', declare_dependency(link_with: roundel_train_library,
                                                              include_directories: public_include))
