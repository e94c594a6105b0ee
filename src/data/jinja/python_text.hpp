// Python's string operations, on UTF-8.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace roundel::data::jinja {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);
std::int64_t count_characters(std::string_view text);
/// Removes up to `count` characters from the start of `text`, and returns them.
std::string_view take_characters(std::string_view& text, std::int64_t count);
/// Works as string_view::find does, but never takes quadratic time.
std::size_t find_text(std::string_view text, std::string_view part);

/// These remove white space if `characters` is null.
std::string_view strip_left(std::string_view text, const std::string* characters = nullptr);
std::string_view strip_right(std::string_view text, const std::string* characters = nullptr);

}  // namespace roundel::data::jinja
