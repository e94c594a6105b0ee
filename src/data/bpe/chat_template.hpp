// Renders a conversation with a model's chat template, as Transformers' apply_chat_template does.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>

namespace roundel::data {

struct Message {
  std::string role;  ///< Such as "system", "user" or "assistant".
  std::string content;
};

/// Any thread may render.
class ChatTemplate {
 public:
  /// `source` is Jinja, from the file `path`. `special_tokens` become its variables, such as
  /// "eos_token". Throws InputError, which names the construct, if it cannot be rendered.
  ChatTemplate(const std::string& source, const std::string& path,
               const std::map<std::string, std::string>& special_tokens);

  /// Throws InputError about `path` if the template refuses these messages.
  std::string render(std::span<const Message> messages, bool add_generation_prompt) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace roundel::data
