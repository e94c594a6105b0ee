// Prints the list of flags that docs/settings.md must hold.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "train/config/table/flags.hpp"

namespace roundel::train {
namespace {

std::string settings_as_markdown() {
  // These are in the order of OnResume.
  constexpr std::array on_resume{"must match", "must match", "warns", "may change", "not saved"};
  std::string text;
  std::string group;
  for (const Setting& row : setting_table()) {
    if (std::exchange(group, row.group) != row.group) {
      text += fmt::format(
          "{}### {}\n\n| Flag | Meaning | Values | On resume | Ranks |\n|---|---|---|---|---|\n",
          text.empty() ? "" : "\n", group);
    }
    std::string meaning = row.describe();
    std::ranges::replace(meaning, '\n', ' ');
    for (const std::string& task : row.tasks)
      meaning += (&task == row.tasks.data() ? ". Only for " : ", ") + task;
    text += fmt::format("| `{}`{} | {} | {} | {} | {} |\n",
                        row.flag + (row.is_switch() ? "" : " ") + row.placeholder,
                        row.is_negatable ? ", `" + row.negation() + "`" : "", meaning,
                        row.is_choice ? "" : row.range,
                        on_resume.at(static_cast<std::size_t>(row.resume)),
                        row.ranks == Ranks::any ? "" : "same");
  }
  return text;
}

}  // namespace
}  // namespace roundel::train

int main() { return std::fputs(roundel::train::settings_as_markdown().c_str(), stdout) < 0; }
