// Parsers for the values of settings. They ignore case and surrounding space, and throw
// std::invalid_argument saying what they expected.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

namespace roundel {

/// "64MiB", "1.5 GB", or a plain number of bytes.
std::size_t parse_bytes(const std::string& text);
/// "250ms", "30s", "1.5m", "2h", or a plain number of seconds.
std::chrono::milliseconds parse_duration(const std::string& text);
bool parse_switch(const std::string& text);
/// The position of `text` among `choices`.
std::size_t parse_choice(const std::string& text, const std::vector<std::string>& choices);

}  // namespace roundel
