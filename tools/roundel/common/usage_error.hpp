// The error that ends a command with status_bad_input, like an InputError but without a subject.
#pragma once

#include <stdexcept>

namespace roundel::tool {

/// Bad arguments. Every rank finds them alike, so only rank 0 prints the message.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace roundel::tool
