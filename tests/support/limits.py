"""Limits for one child process, each a `preexec_fn`."""

import ctypes
import os
import resource

_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE = 24, 1


def full_disk(size):
    """No file may grow past `size` bytes."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def memory_cap(size):
    return lambda: resource.setrlimit(resource.RLIMIT_DATA, (size, size))


def bound_by_modes():
    """Root would write to a read-only folder."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE, 0, 0, 0) == 0
