// Turns MPI's status codes into exceptions.
#pragma once

#include <mpi.h>

#include <array>
#include <string>

#include "roundel/errors.hpp"

namespace roundel {

inline void check_mpi(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw CommunicationError(std::string(call) + " failed: " + text.data());
}

}  // namespace roundel
