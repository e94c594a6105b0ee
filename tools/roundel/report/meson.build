# `roundel report`.
may_include += {'tools/roundel/report': [
  'include/roundel/train', 'src/data/formats', 'tools/roundel/common',
]}
tool_parts += static_library(
  'roundel-report',
  'charts.cpp', 'report.cpp', 'report_page.cpp', 'run_comparison.cpp',
  override_options: light_optimization,
  kwargs: tool_part,
)
