"""The number of CPUs that this process may use, for sizing thread pools."""

import math
import os
from pathlib import Path

CGROUP_ROOT = Path("/sys/fs/cgroup")  # inside a container, the container's own cgroup
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))  # cgroup v2, v1
MAX_DECODING_THREADS = 8


def get_available_cpu_count() -> int:
    """The logical CPUs in the affinity mask, capped by a container's CPU quota (`docker run --cpus`), rounded up."""
    # os.process_cpu_count needs Python 3.13, and ignores the quota.
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpu_count, _read_cpu_quota() or cpu_count)


def get_decoding_thread_count() -> int:
    return min(MAX_DECODING_THREADS, get_available_cpu_count())


def _read_cpu_quota() -> int | None:
    for file_names in _QUOTA_FILES:
        if os.access(CGROUP_ROOT / file_names[0], os.R_OK):
            quota, period = (field for name in file_names for field in (CGROUP_ROOT / name).read_text("ascii").split())
            return None if quota in ("max", "-1") else math.ceil(int(quota) / int(period))
    return None
