// What --version prints. It neither starts MPI nor touches a GPU, so it works on a broken host.
#pragma once

#include <string>

namespace roundel::train {

/// The program and its version, then a line for each library that is or could have been built in.
std::string describe_build(const std::string& program);

}  // namespace roundel::train
