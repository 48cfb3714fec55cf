"""Settings of the lab that hold for the end-to-end tests, and not for the benchmarks."""

import os

# A node's syncfs would wait for every write on this machine. No test can tell the difference, since
# a node whose power is cut keeps its unsynced writes.
os.environ["LAB_SKIP_SYNC"] = "1"
