# The program `roundel`: main.cpp, and a folder for each command.
may_include += {'tools/roundel': [
  'include/roundel', 'include/roundel/train', 'src/base', 'src/data/formats',
  'src/train/config/table', 'src/train/launch', 'tools/roundel/bench', 'tools/roundel/chat',
  'tools/roundel/common', 'tools/roundel/doctor', 'tools/roundel/eval', 'tools/roundel/generate',
  'tools/roundel/merge', 'tools/roundel/pack', 'tools/roundel/predict',
  'tools/roundel/report', 'tools/roundel/run', 'tools/roundel/scale', 'tools/roundel/tokenize',
]}

tool_part = {
  'include_directories': tool_include,
  'dependencies': [train_parts_dep.partial_dependency(compile_args: true, includes: true), json],
}
tool_parts = []
subdir('common')
subdir('bench')
subdir('chat')
subdir('doctor')
subdir('eval')
subdir('generate')
subdir('merge')
subdir('pack')
subdir('predict')
subdir('report')
subdir('run')
subdir('scale')
subdir('tokenize')

# Without libroundel and a GPU back end, which the tests link in forms of their own.
commands_dep = declare_dependency(
  link_with: tool_parts,
  include_directories: tool_include,
  dependencies: train_parts_dep,
)
