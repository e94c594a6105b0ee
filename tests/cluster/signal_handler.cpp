// For LD_PRELOAD. It stands for a program that handles a signal of its own.
#include <unistd.h>

#include <csignal>

namespace {

void answer(int) { [[maybe_unused]] const auto written = ::write(STDERR_FILENO, "~", 1); }

[[gnu::constructor]] void install() { std::signal(SIGUSR2, answer); }

}  // namespace
