# The data of language models: tokenizers, chat templates, text and token files.
may_include += {'src/data/language': [
  'include/roundel/train', 'src/base', 'src/data/formats', 'src/data/jinja', 'src/data/loader',
  'src/data/text', 'src/nn/graph',
]}
data_parts += static_library(
  'roundel-data-language',
  'added_tokens.cpp', 'all_cores.cpp', 'bpe_model.cpp', 'bpe_tokenizer.cpp',
  'character_tokenizer.cpp', 'chat_template.cpp', 'chats.cpp', 'corpus.cpp', 'documents.cpp',
  'hub_cache.cpp', 'json_lines.cpp', 'partial_file.cpp', 'pre_tokenizer.cpp', 'regex.cpp',
  'sources.cpp', 'text_reader.cpp', 'token_cache.cpp', 'token_file.cpp', 'token_sets.cpp',
  'tokenized_sources.cpp',
  kwargs: data_part,
)
