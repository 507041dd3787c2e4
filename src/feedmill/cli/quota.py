"""Holds other libraries' threads to the CPU quota. The process is the command line's to set up."""

import os

from feedmill.runtime import parallel


def share_with_libraries() -> None:
    """Arrow, torch and numpy's BLAS read this variable once, so none may be imported yet."""
    if (cores := parallel.cores()) < parallel.cores_in_view():
        os.environ.setdefault("OMP_NUM_THREADS", str(cores))
