"""Averages an array over the ranks. Run it with `mpirun -np 2 python average.py`."""

import numpy as np
import roundel

with roundel.Context() as context:
    values = np.full(3, float(context.rank))
    context.allreduce(values, "average")  # in place
    work = context.allgather_async(np.array([context.rank]))
    print(values, work.wait())
