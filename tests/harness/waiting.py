"""Waiting on conditions."""

import time

from kubernetes.client import ApiException

from tests.testbed.cluster import ClusterError

_POLL_SECONDS = 0.15


def eventually(probe, what, timeout=45):
    """Gives the probe's first true result. An object or a field that is not there yet counts as false."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = probe()
        except (KeyError, IndexError, ApiException, ClusterError) as error:
            result, last = None, repr(error)[:500]
        else:
            last = repr(result)
        if result:
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"Waited {timeout} s in vain until {what}. Last seen: {last}")
        time.sleep(_POLL_SECONDS)


def throughout(probe, what, seconds):
    """For something that must not happen, where no event marks the end of its chance to."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert probe(), f"It did not stay true that {what}."
        time.sleep(_POLL_SECONDS)
