// Finds the faults in what the ranks report, and a fix for each. Nothing here communicates.
#pragma once

#include <vector>

#include "roundel/doctor/checkup.hpp"

namespace roundel::tool {

/// How far a trial can go despite the faults.
struct TrialPlan {
  bool is_possible = true;
  bool with_default_settings = false;
  bool with_gpus = true;
};

struct Diagnosis {
  std::vector<Finding> findings;
  TrialPlan plan;
};

/// From the message of a start_mpi that gave up.
Finding diagnose_failed_start(const std::string& message);
Diagnosis diagnose(const std::vector<RankReport>& ranks);
std::vector<Finding> diagnose_trial(const std::vector<RankReport>& ranks, const TrialPlan& plan,
                                    const Trial& trial);

}  // namespace roundel::tool
