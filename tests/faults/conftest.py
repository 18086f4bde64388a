import pytest

pytest.register_assert_rewrite("tests.faults.rig", "tests.faults.scenarios")

from tests.faults.rig import Rig  # noqa: E402


@pytest.fixture
def rig(broker, prefix, tmp_path):
    with Rig(broker, prefix, tmp_path) as rig:
        yield rig
