// What a row of the table of settings holds: a flag, the type and range of its value, and the rules
// that apply to it. The table itself is `Flags`, in flags.hpp.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace roundel::train {

struct Flags;

/// The types of a setting's value.
namespace takes {

/// The flag takes no value. If it is `negatable`, --no-NAME turns it off in a resumed run.
struct Nothing {
  bool negatable = false;
};
struct Integer {
  std::uint64_t min;
  std::uint64_t max = 1'000'000'000;
};
enum class Real : std::uint8_t { positive, non_negative, fraction };
/// Two fractions with a comma between them.
struct Fractions {};
/// A time such as 90s or 3:30:00. The field holds seconds.
struct Time {
  /// A century, which still fits a clock's count of nanoseconds.
  static constexpr double max_seconds = 100 * 365 * 86400.0;
};
/// Any text that is not empty. `placeholder` stands for it in --help. PATH, DIR and FILE mark a
/// path, and LIST and PATTERN mark items with commas between them.
struct Text {
  const char* placeholder;
};
/// One of several named values. The first is the default, unless the row gives another.
template <class Value>
using Choice = std::vector<std::pair<std::string, Value>>;

}  // namespace takes

/// What a resumed run does with a setting. It inherits a saved value unless the flag is given.
enum class OnResume : std::uint8_t {
  must_match,    ///< Another value is refused.
  compare_only,  ///< Likewise, but the saved value is not inherited as if the flag were given.
  warn,          ///< Another value is used, with a warning.
  may_change,    ///< Another value is used.
  not_saved,     ///< The setting belongs to one job, so checkpoints do not record it.
};

/// What the ranks of a job must agree on.
enum class Ranks : std::uint8_t {
  same,         ///< They compare the value.
  same_effect,  ///< They compare what follows from it, such as a checksum of the data.
  any,          ///< The value may differ, or only that of rank 0 counts.
};

/// The columns that a row fills in by name. Those that it leaves out take the strictest rule.
struct Columns {
  std::string help = {};
  /// Shown in --help. A field that is not a std::optional starts with this value.
  std::string default_value = {};
  OnResume resume = OnResume::must_match;
  Ranks ranks = Ranks::same;
  /// The tasks that the flag suits, if it does not suit all.
  std::vector<std::string> tasks = {};
  /// If that other flag is given, this one is not inherited from a checkpoint or from --config.
  std::string overridden_by = {};
  /// How a message shows the value of a std::optional that is empty.
  std::string when_unset = "not given";
  /// Whether OUT/config.toml holds the setting. It holds none that would make a repeat of the run
  /// overwrite something, or stop early.
  bool is_repeated = true;
};

/// One row, in the form that the parser, the fingerprint and the resume rules read.
struct Setting : Columns {
  std::string flag = {};
  std::string group = {};
  std::string placeholder = {};  ///< Stands for the value in --help. It is empty for a switch.
  std::string range = {};        ///< The values that are accepted, in words.
  std::string unit = {};         ///< Follows the value in a message.
  bool is_choice = false;
  bool is_negatable = false;
  bool is_optional = false;  ///< Whether the field is a std::optional.
  /// Stores `text` in the field, and notes that the flag was given. Throws InputError.
  std::function<void(Flags& flags, const std::string& text)> parse = {};
  /// The field as text that `parse` accepts, unless the field is empty.
  std::function<std::optional<std::string>(const Flags& flags)> format = {};

  bool is_switch() const { return placeholder.empty(); }
  bool is_text() const { return !is_switch() && range.empty(); }
  bool is_path() const {
    return placeholder == "PATH" || placeholder == "DIR" || placeholder == "FILE";
  }
  bool is_list() const {
    return placeholder == "LIST" || placeholder == "PATTERN" || placeholder == "B1,B2";
  }
  /// The setting's name in a TOML file.
  std::string key() const { return flag.substr(2); }
  std::string negation() const { return "--no-" + flag.substr(2); }
  /// Joins the choices, the help and the default as sentences.
  std::string describe() const;
  /// The value as it would follow the flag on a command line, which is empty for a switch. There is
  /// none for a switch that is off, an empty field, or a default that no flag has replaced.
  std::optional<std::string> argument(const Flags& flags) const;
};

/// The base of `Flags`. Each field's initialiser calls row(), which returns the field's default.
/// While setting_table() constructs a `Flags`, row() also appends the row to the table.
class SettingRows {
 protected:
  struct Heading {};

  explicit SettingRows(std::vector<Setting>* table) : table_(table) {}

  /// Starts a group of rows.
  Heading heading(const char* group) {
    group_ = group;
    return {};
  }

  /// Only the constructor of `Flags` calls this, so flags.cpp holds the definition.
  template <class Field, class Type>
  Field row(Field Flags::*field, const char* flag, const Type& type, const Columns& columns);

 private:
  std::vector<Setting>* table_;
  const char* group_ = "";
};

}  // namespace roundel::train
