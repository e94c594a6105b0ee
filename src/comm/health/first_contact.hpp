// MPI connects two hosts only when they first exchange a message, and Open MPI waits for ever if it
// has chosen an address that does not lead there. This makes that first contact under a deadline.
#pragma once

#include "roundel/options.hpp"

namespace roundel {

/// Ends every message about a wait that may be such a first contact.
constexpr const char* first_contact_advice =
    "Open MPI cannot connect hosts that have an address in common, as docker0's often is, or that "
    "have a firewall between them. Name the interface that joins the hosts: mpirun --mca "
    "btl_tcp_if_include NAME, or OMPI_MCA_btl_tcp_if_include=NAME for srun";

/// Collective over MPI_COMM_WORLD, straight after MPI_Init. That call waits for every rank, so none
/// can be late here, and the limit is `dead_after`. At the limit it logs an error, calls
/// `on_failure` and throws CommunicationError.
void make_first_contact(const Options& given);

}  // namespace roundel
