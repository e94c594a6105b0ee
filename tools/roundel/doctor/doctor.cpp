#include "roundel/doctor/doctor.hpp"

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "roundel/doctor/diagnosis.hpp"
#include "roundel/doctor/trial.hpp"

namespace roundel::tool {

Options reporting_failed_start(Options options, const std::vector<std::string>& words) {
  if (words.empty() || words[0] != "doctor") return options;
  const bool json = std::ranges::find(words, "--json") != words.end();
  options.on_failure = [json, end = options.on_failure](const Failure& failure) {
    if (launcher_rank() == 0) {
      Checkup checkup;
      checkup.findings = {diagnose_failed_start(failure.message)};
      std::fputs((json ? as_json(checkup) : as_text(checkup)).c_str(), stdout);
      std::fflush(stdout);
    } else {
      std::this_thread::sleep_for(std::chrono::seconds(2));  // The first exit ends the job.
    }
    if (end) end(failure);
  };
  return options;
}

bool run_doctor(const Options& options, bool json) {
  Checkup checkup;
  Diagnosis diagnosis;
  {
    const CallDeadline deadline("for every rank to report to the doctor", options);
    checkup.ranks = gather_rank_reports();
    if (!checkup.ranks.empty()) diagnosis = diagnose(checkup.ranks);
    for (bool* part : {&diagnosis.plan.is_possible, &diagnosis.plan.with_default_settings,
                       &diagnosis.plan.with_gpus}) {
      MPI_Bcast(part, 1, MPI_C_BOOL, 0, MPI_COMM_WORLD);
    }
  }
  if (diagnosis.plan.is_possible) checkup.trial = run_trial(diagnosis.plan, options);
  if (checkup.ranks.empty()) return true;

  checkup.findings = diagnosis.findings;
  if (checkup.trial) {
    for (Finding& finding : diagnose_trial(checkup.ranks, diagnosis.plan, *checkup.trial)) {
      checkup.findings.push_back(std::move(finding));
    }
  }
  std::fputs((json ? as_json(checkup) : as_text(checkup)).c_str(), stdout);
  return std::ranges::none_of(checkup.findings, &Finding::is_fault);
}

}  // namespace roundel::tool
