// Operations on the files in --out, which are retried while the system fails. A failing or full
// disk is a SystemError. Any other cause, such as a missing permission, is an InputError.
#pragma once

#include <functional>
#include <string>

#include "data/formats/files.hpp"

namespace roundel::train {

/// `attempt` returns 0 or an errno. The message is "`subject`: `failure`: " and the cause.
void change_output(const std::string& subject, const std::string& failure,
                   const std::function<int()>& attempt);

/// `flags` are those of open().
data::Descriptor open_output(const std::string& path, int flags);

std::string read_output(const std::string& path);

/// The file need not exist.
void remove_output(const std::string& path);

}  // namespace roundel::train
