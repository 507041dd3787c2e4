"""Whether Arrow may spread a call over its own threads.

It starts one for each core in view, whatever the CPU quota, and each keeps memory of its own.
Their number is the host's to set, so where there are too many, Feedmill does without them.
"""

import pyarrow as pa

from feedmill.runtime import parallel


def are_usable() -> bool:
    return bool(pa.cpu_count() <= parallel.cores())
