// Prints the list of flags that docs/settings.md must hold.
#include <cstdio>

#include "train/config/table/command_line.hpp"

int main() { return std::fputs(roundel::train::settings_as_markdown().c_str(), stdout) < 0; }
