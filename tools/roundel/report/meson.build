# `roundel report`.
may_include += {'tools/roundel/report': [
  'include/roundel/train', 'src/base', 'src/data/formats', 'tools/roundel/common',
]}

# Each fragment, `<!-- name(arguments) -->markup`, becomes a format string without line breaks.
fs = import('fs')
fragments = ''
foreach fragment : fs.read('fragments.html').split('<!-- ')
  if fragment != ''
    markup = fragment.split('-->')[1].replace('\n  ', '').strip()
    fragments += 'constexpr const char* @0@ = R"(@1@)";\n'.format(fragment.split('(')[0], markup)
  endif
endforeach
configure_file(
  input: 'assets.hpp.in',
  output: 'assets.hpp',
  configuration: {'page': fs.read('page.html'), 'style': fs.read('style.css'), 'fragments': fragments},
)

tool_parts += static_library(
  'roundel-report',
  'charts.cpp', 'comparison.cpp', 'evaluation.cpp', 'evaluation_cards.cpp', 'page.cpp',
  'ranking.cpp', 'report.cpp',
  override_options: light_optimization,
  kwargs: tool_part,
)
