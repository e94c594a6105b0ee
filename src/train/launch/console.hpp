// What the trainer prints. Threads of their own do the writing, so an output that nobody reads
// never holds up training. Every line is made printable, since it may hold users' text.
// Any thread may call these.
#pragma once

#include <chrono>
#include <string>

#include "roundel/context.hpp"

namespace roundel::train {

/// Prints one line on standard output. While that is blocked, up to 1 MiB of lines wait in memory.
void print_line(const std::string& text);

/// Prints a line that the next one outdates, and drops it if standard output is blocked. With
/// `in_place`, whatever is printed next replaces it on the terminal.
void print_progress(const std::string& text, bool in_place);

void warn(const Context& context, const std::string& message);

/// For the time when there is no context.
void print_warning(const std::string& message);

/// Prints "error: " and the message on standard error.
void print_error(const std::string& message);

/// The same for a report of several lines, in which users' text is printable already.
void print_error_report(const std::string& report);

/// Waits until the lines so far are written. Returns false if that takes longer than `limit`.
bool flush_output(std::chrono::milliseconds limit);

}  // namespace roundel::train
