// `roundel scale`: trains at several rank counts, and predicts larger clusters from that.
#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace roundel::tool {

struct ScaleArguments {
  std::vector<std::string> train_flags;
  std::vector<int> ranks;  ///< Empty for 1, 2, 4 and so on.
  std::string launcher;
  std::string program;
  std::string keep;
  double seconds = 10;
  std::vector<std::string> from;  ///< Finished runs, to use instead of new ones.

  std::string link;  ///< Empty for no predictions.
  std::string latency = "50us";
  std::string core_rate = "1GB/s";
  std::vector<int> nodes{2, 4, 8, 16};
  int ranks_per_node = 0;  ///< 0 for as many as were measured on a node.
  bool spare_core = false;

  bool json = false;
};

/// Returns the status to exit with. Throws InputError or BadInput.
int run_scale(const ScaleArguments& arguments, std::ostream& out);

}  // namespace roundel::tool
