# The part of Jinja that chat templates use.
may_include += {'src/data/jinja': ['src/base', 'src/data/formats']}
data_parts += static_library(
  'roundel-data-jinja',
  'builtins.cpp', 'evaluator.cpp', 'lexer.cpp', 'operators.cpp', 'parser.cpp', 'python_text.cpp',
  'value.cpp',
  kwargs: data_part,
)
