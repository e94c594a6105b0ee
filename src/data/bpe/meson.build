# The tokenizer of a Hugging Face folder, and its chat template.
may_include += {'src/data/bpe': [
  'include/roundel/train', 'src/base', 'src/data/formats', 'src/data/jinja',
]}
# They are compiled with src/data/language, which reads the same headers.
bpe_sources = files('added_tokens.cpp', 'bpe_model.cpp', 'bpe_tokenizer.cpp', 'chat_template.cpp',
                    'pre_tokenizer.cpp', 'regex.cpp')
