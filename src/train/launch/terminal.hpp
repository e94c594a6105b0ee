// Finds out whether a person's terminal shows this process's standard output.
#pragma once

namespace roundel::train {

/// The width of that terminal, or 0 if the output goes elsewhere or that is not certain. Call it
/// before MPI_Init, which makes a lone process's environment look like a launcher's.
int terminal_columns();

}  // namespace roundel::train
