// Helpers for the tests that start from a command line.
#pragma once

#include <gtest/gtest.h>

#include <iterator>
#include <sstream>

#include "roundel/train/input_error.hpp"
#include "train/config/table/command_line.hpp"

namespace roundel::testing {

inline train::Flags parse(const std::string& line) {
  std::istringstream words(line);
  return train::parse_command_line("train", {std::istream_iterator<std::string>(words), {}}).flags;
}

template <class Action>
void expect_error(const Action& action, const std::string& wanted) {
  try {
    action();
    ADD_FAILURE() << "no error; wanted: " << wanted;
  } catch (const data::InputError& error) {
    EXPECT_NE(std::string(error.what()).find(wanted), std::string::npos)
        << "wanted: " << wanted << "\ngot: " << error.what();
  }
}

}  // namespace roundel::testing
