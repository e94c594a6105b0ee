#include "data/bpe/chat_template.hpp"

#include "data/jinja/evaluator.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {
namespace {

InputError chat_template_error(const std::string& path, const jinja::Error& error) {
  const std::string line = error.line > 0 ? "line " + std::to_string(error.line) + " of " : "";
  return {path, line + "the chat template: " + error.what()};
}

}  // namespace

struct ChatTemplate::Compiled {
  std::string path;
  jinja::Node root;
  jinja::Variables globals;
};

ChatTemplate::ChatTemplate(const std::string& source, const std::string& path,
                           const std::map<std::string, std::string>& special_tokens) {
  try {
    // Transformers also defines strftime_now. Without it, templates fall back to a fixed date, so
    // the training data does not depend on the day.
    jinja::Variables globals{{"tools", {}}, {"documents", {}}};
    for (const auto& [name, token] : special_tokens) globals[name] = jinja::Value::string(token);
    compiled_ =
        std::make_shared<Compiled>(Compiled{path, jinja::parse(source), std::move(globals)});
  } catch (const jinja::Error& error) {
    throw chat_template_error(path, error);
  }
}

std::string ChatTemplate::render(std::span<const Message> messages,
                                 bool add_generation_prompt) const {
  using jinja::Value;
  try {
    const Value role = Value::string("role"), content = Value::string("content");
    Value::Items dicts;
    for (const Message& message : messages) {
      dicts.emplace_back(jinja::Type::dict, Value::Items{role, Value::string(message.role), content,
                                                         Value::string(message.content)});
    }
    jinja::Variables globals = compiled_->globals;
    globals["messages"] = Value(jinja::Type::list, std::move(dicts));
    globals["add_generation_prompt"] = Value::boolean(add_generation_prompt);
    return jinja::render(compiled_->root, globals);
  } catch (const jinja::Error& error) {
    throw chat_template_error(compiled_->path, error);
  }
}

}  // namespace roundel::data
