// Work that may find bad input or a failing file on any of the ranks. All learn of it, and one
// reports it.
#pragma once

#include <functional>
#include <string>

#include "roundel/context.hpp"
#include "train/launch/console.hpp"

namespace roundel::train {

/// Thrown on every rank at the same point, once one of them has printed the reason.
struct JobEnded {
  int status;
};

constexpr int status_failed = 1;
constexpr int status_bad_input = 2;

/// Runs `work` on every rank. If it throws InputError or SystemError on any, the first of those
/// prints its message, and all throw JobEnded with status 2 or 1. Before there is a context, pass
/// null to use MPI_COMM_WORLD. A report of a late rank calls the agreement `name`.
void on_all_ranks(Context* context, const std::function<void()>& work,
                  const char* name = "start-up");

/// The first rank of MPI_COMM_WORLD on which `condition` holds, or -1. Every rank must call this.
int first_rank_where(bool condition);

}  // namespace roundel::train
