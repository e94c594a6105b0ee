// `roundel scale`: trains at several rank counts, and predicts larger clusters from that.
#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "roundel/common/run_record.hpp"

namespace roundel::tool {

struct ScaleArguments {
  std::vector<std::string> train_flags;
  std::vector<int> ranks;  ///< An empty list means 1, 2, 4 and so on.
  std::string launcher;
  std::string program;
  std::string keep;
  double seconds = 10;
  std::vector<std::string> from;  ///< These finished runs are used instead of new ones.

  std::string link;  ///< Without a link, nothing is predicted.
  std::string latency = "50us";
  std::string core_rate = "1GB/s";
  std::vector<int> nodes{2, 4, 8, 16};
  int ranks_per_node = 0;  ///< 0 means as many as were measured on a node.
  bool spare_core = false;

  bool json = false;
};

/// Returns the status to exit with. Throws InputError or UsageError.
int run_scale(const ScaleArguments& arguments, std::ostream& out);

struct ScaleRuns {
  std::vector<RunRecord> finished;
  int status = 0;  ///< It is not 0 if a run failed or was interrupted, which ends the series.
};

/// Prints each command on standard error, where the runs' own errors go too.
ScaleRuns train_at_each_count(const ScaleArguments& arguments);

/// Parses "1Gbit/s", "25 Gbps" or "10GB/s" into bytes a second. Throws InputError, naming `flag`.
double parse_rate(const std::string& flag, const std::string& text);
/// Parses "50us" or "0.2 ms" into milliseconds. Throws InputError, naming `flag`.
double parse_latency(const std::string& flag, const std::string& text);

}  // namespace roundel::tool
