// What the trainer prints. Background threads do the writing, so an output that nobody reads never
// holds up training. Control characters are escaped, since a line may hold users' text. Any thread
// may call these functions.
#pragma once

#include <chrono>
#include <string>

#include "roundel/context.hpp"

namespace roundel::train {

/// Prints one line on standard output. While that is blocked, up to 1 MiB of lines wait in memory.
void print_line(const std::string& text);

/// Prints a progress line, or drops it if standard output is blocked. With
/// `in_place`, whatever is printed next replaces it on the terminal.
void print_progress(const std::string& text, bool in_place);

/// Writes a warning to the context's log.
void warn(const Context& context, const std::string& message);

/// Prints a warning when there is no context.
void print_warning(const std::string& message);

/// Prints "error: " and the message on standard error.
void print_error(const std::string& message);

/// Prints an error of several lines. The caller must have escaped any users' text in it.
void print_error_report(const std::string& report);

/// Waits until the lines so far are written. Returns false if that takes longer than `limit`.
bool flush_output(std::chrono::milliseconds limit);

/// The present width of the terminal that shows standard output, or 0 unless there certainly is
/// one. The first call must precede MPI_Init, which makes a lone process's environment look like a
/// launcher's.
int terminal_columns();

}  // namespace roundel::train
