# The data of language models: text, chats and token files.
may_include += {'src/data/language': [
  'include/roundel/train', 'src/base', 'src/data/bpe', 'src/data/formats', 'src/data/index',
  'src/data/loader', 'src/data/text', 'src/nn/graph',
]}
data_parts += static_library(
  'roundel-data-language',
  bpe_sources, 'all_cores.cpp', 'character_tokenizer.cpp', 'chats.cpp', 'corpus.cpp',
  'documents.cpp', 'hub_cache.cpp', 'json_lines.cpp', 'partial_file.cpp', 'sources.cpp',
  'text_reader.cpp', 'token_file.cpp', 'token_sets.cpp', 'tokenized_sources.cpp',
  override_options: ['unity_size=24'],
  kwargs: data_part,
)
