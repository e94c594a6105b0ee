tool_include = include_directories('.')
roundel_tool_parts = static_library(
  'roundel-tool',
  files('roundel/bench.cpp', 'roundel/gradient_sizes.cpp', 'roundel/workload.cpp'),
  include_directories: tool_include,
  dependencies: roundel_train_dep,
)

# `roundel pack`, apart from `predict` and `chat` because it needs no back end.
pack_dep = disabler()
predict_dep = disabler()
if has_trainer
  pack_dep = declare_dependency(
    link_with: static_library('roundel-pack', 'roundel/pack.cpp', include_directories: tool_include,
                              dependencies: [roundel_data_dep, dependency('openmp')]),
    include_directories: tool_include,
    dependencies: [roundel_data_dep, dependency('openmp')],
  )
  predict_dep = declare_dependency(
    link_with: static_library('roundel-predict', 'roundel/chat.cpp', 'roundel/classifier.cpp',
                              'roundel/predict.cpp',
                              include_directories: tool_include,
                              dependencies: [train_parts_dep, json],
                              override_options: ['optimization=0']),
    dependencies: roundel_train_dep,
  )
endif

# `roundel doctor` and `roundel run`, without libroundel, which the tests link in a form of their own.
cluster_tools_dep = declare_dependency(
  link_with: static_library(
    'roundel-cluster-tools',
    files('roundel/checkup.cpp', 'roundel/checkup_text.cpp', 'roundel/diagnosis.cpp',
          'roundel/doctor.cpp', 'roundel/launcher_process.cpp', 'roundel/relaunch.cpp',
          'roundel/trial.cpp'),
    include_directories: [tool_include, public_include],
    dependencies: [mpi, fmt, json, roundel_data_dep],
    override_options: ['optimization=0'],  # They spend their time waiting.
  ),
  include_directories: [tool_include, public_include],
  dependencies: [mpi, fmt, roundel_data_dep],
)

# `roundel report` and `roundel scale`.
study_dep = declare_dependency(
  link_with: static_library(
    'roundel-study',
    files('roundel/charts.cpp', 'roundel/link_units.cpp', 'roundel/report.cpp',
          'roundel/report_page.cpp', 'roundel/run_comparison.cpp', 'roundel/run_record.cpp',
          'roundel/step_simulation.cpp', 'roundel/wording.cpp', 'roundel/scale.cpp',
          'roundel/scale_prediction.cpp', 'roundel/scale_runs.cpp'),
    include_directories: tool_include,
    dependencies: [roundel_train_dep, cluster_tools_dep, json],
    override_options: light_optimization,  # Enough to read a long metrics.jsonl.
  ),
  dependencies: [roundel_train_dep, cluster_tools_dep],
)

roundel_tool_dep = declare_dependency(
  link_with: roundel_tool_parts,
  include_directories: tool_include,
  dependencies: study_dep,
)
