"""Starts the real service."""

from contextlib import contextmanager

from tests.support.processes import start_cli

READY = r"ready: role"


def start_service(broker, prefix, policy, *flags, partitions=2, env=None):
    """Does not wait. Use the result in a `with` block."""
    sized = ["--partitions", partitions] if partitions else []
    return start_cli("run", "--policy", policy, "--broker", broker, "--prefix", prefix, *sized, *flags, env=env)


@contextmanager
def service(broker, prefix, policy, *flags, **options):
    """`secondpass run`, ready. Call `.stop()` before starting another, which otherwise waits out this one's session."""
    with start_service(broker, prefix, policy, *flags, **options) as process:
        process.wait_for_line(READY)
        yield process
