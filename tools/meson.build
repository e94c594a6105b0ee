tool_include = include_directories('.')
commands_dep = disabler()
if has_trainer
  subdir('roundel')
endif
