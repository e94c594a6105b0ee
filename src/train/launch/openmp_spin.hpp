// GNU OpenMP's idle threads spin for 300,000 turns, which is milliseconds. On a busy host they then
// hold the very cores that the thread they wait for needs.
#pragma once

#include <omp.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "train/launch/openmp_binding.hpp"

namespace roundel::train {

/// Makes idle threads sleep soon, unless the user has chosen how they wait. OpenMP reads its
/// variables only when it is loaded, so this starts the program again. Call it first in main().
inline void shorten_openmp_spin() {
  if (omp_get_num_procs() == 1 || std::getenv("OMP_WAIT_POLICY") != nullptr ||
      std::getenv("GOMP_SPINCOUNT") != nullptr) {
    return;
  }
  // Long enough to bridge the gap between two layers.
  ::setenv("GOMP_SPINCOUNT", "5000", /*overwrite=*/0);
  // The kernel's copy of the command is whole even if the dynamic loader was run by hand.
  std::vector<std::string> words;
  {
    std::ifstream command("/proc/self/cmdline");
    for (std::string word; std::getline(command, word, '\0');) words.push_back(word);
  }
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t index = 0; index < words.size(); ++index) arguments[index] = words[index].data();
  undo_openmp_binding();
  std::error_code ignored;  // If this fails, only the default spin remains.
  ::execv(std::filesystem::read_symlink("/proc/self/exe", ignored).c_str(), arguments.data());
}

}  // namespace roundel::train
