# Dialogues, words and vocabularies.
may_include += {'src/data/text': [
  'include/roundel/train', 'src/data/formats', 'src/data/index', 'src/data/loader', 'src/nn/graph',
]}
data_parts += static_library(
  'roundel-data-text',
  'conversations.cpp', 'dialogue_files.cpp', 'dialogues.cpp', 'tokenizer.cpp',
  kwargs: data_part,
)
