// Parses JSON lines that hold documents or chats. Failures are InputErrors that name the line.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "data/bpe/chat_template.hpp"
#include "data/bpe/json_fields.hpp"
#include "data/language/text_reader.hpp"

namespace roundel::data {

/// Visits the object on each line that is not blank, until `visit` returns false.
void for_each_json_line(const TextPiece& piece,
                        const std::function<bool(const nlohmann::json&, std::int64_t line)>& visit);

const std::string& text_of_line(const nlohmann::json& object, const std::string& path,
                                std::int64_t line);
std::vector<Message> messages_of_line(const nlohmann::json& object, const std::string& path,
                                      std::int64_t line);

}  // namespace roundel::data
