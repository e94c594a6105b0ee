# Dialogues, words and vocabularies.
may_include += {'src/data/text': [
  'include/roundel/train', 'src/data/formats', 'src/data/loader', 'src/nn/graph',
]}
data_parts += static_library(
  'roundel-data-text',
  'conversations.cpp', 'dialogue_table.cpp', 'dialogues.cpp', 'vocabulary.cpp', 'words.cpp',
  kwargs: data_part,
)
