#include "data/language/json_lines.hpp"

#include <fmt/core.h>

namespace roundel::data {
namespace {

std::string describe_fields(const nlohmann::json& object) {
  std::vector<std::string> names;
  for (const auto& item : object.items()) names.push_back(quoted_excerpt(item.key()));
  return names.empty() ? "It has no fields" : "Its fields are " + describe_list(names);
}

}  // namespace

void for_each_json_line(const TextPiece& piece,
                        const std::function<bool(const nlohmann::json&, std::int64_t)>& visit) {
  std::string_view rest = piece.text;
  for (std::int64_t number = piece.line; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (trimmed(line).empty()) continue;
    nlohmann::json object;
    std::string cause;
    try {
      object = nlohmann::json::parse(line);
    } catch (const nlohmann::json::exception& error) {
      cause = describe_json_error(error);
      // The parser saw only this line, so its own line number would mislead.
      const std::size_t column = cause.find("column ");
      cause = fmt::format(" ({})", cause.substr(column == std::string::npos ? 0 : column));
    }
    if (!object.is_object()) {
      throw InputError(
          describe_line(piece.path, number),
          fmt::format("is not one whole JSON object, as each line must be{}: {}{}", cause,
                      quoted_excerpt(line),
                      line.starts_with('[') ? ". jq -c '.[]' turns an array into lines" : ""));
    }
    if (!visit(object, number)) return;
  }
}

const std::string& text_of_line(const nlohmann::json& object, const std::string& path,
                                std::int64_t line) {
  const nlohmann::json& text = json_field(object, "text");
  if (text.is_string()) return text.get_ref<const std::string&>();
  throw InputError(
      describe_line(path, line),
      object.contains("messages")
          ? "holds a chat, where a \"text\" is needed. train reads chats from a file "
            "that holds nothing else"
          : "has neither a string \"text\" nor a list \"messages\". " + describe_fields(object) +
                R"(. A chat is {"messages": [{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]})");
}

std::vector<Message> messages_of_line(const nlohmann::json& object, const std::string& path,
                                      std::int64_t line) {
  const auto refuse = [&](const std::string& cause) {
    throw InputError(describe_line(path, line), cause);
  };
  const nlohmann::json& list = json_field(object, "messages");
  if (!list.is_array()) refuse("has no list \"messages\". " + describe_fields(object));
  if (!json_field(object, "tools").empty()) refuse("has \"tools\", which are not supported");
  std::vector<Message> messages;
  for (const nlohmann::json& message : list) {
    if (!json_field(message, "tool_calls").empty()) {
      refuse(fmt::format("message {} has \"tool_calls\", which are not supported",
                         messages.size() + 1));
    }
    for (const char* name : {"role", "content"}) {
      if (json_field(message, name).is_string()) continue;
      refuse(fmt::format("message {} has no string \"{}\"", messages.size() + 1, name));
    }
    messages.push_back({json_text(message, "role"), json_text(message, "content")});
  }
  return messages;
}

}  // namespace roundel::data
