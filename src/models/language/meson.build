# GPT-2, Llama and Qwen2, and the Hugging Face folders that hold them.
may_include += {'src/models/language': [
  'include/roundel/train', 'src/data/bpe', 'src/data/formats', 'src/data/language',
]}
nn_parts += static_library(
  'roundel-models-language',
  'config.cpp', 'language_model.cpp', 'lora.cpp', 'pretrained_weights.cpp', 'transformer.cpp',
  include_directories: project_includes,
  dependencies: [roundel_data_dep, json],
  override_options: light_optimization,
)
