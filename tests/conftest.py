import os
import sys
import uuid
from pathlib import Path

import pytest

from secondpass.ops.local import LocalKafka

# `python -m pytest` puts the root first on the path, where its folder agents/ would shadow the OpenAI Agents SDK.
sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parents[1])

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--data", metavar="FOLDER", help="the folder that holds tau-bench/, for the tests on its rows")


def pytest_configure(config):
    if folder := config.getoption("--data"):
        os.environ["SECONDPASS_TEST_DATA"] = str(Path(folder).resolve())
    config.addinivalue_line("markers", "kafka: runs against a real broker; `-m 'not kafka'` leaves these out")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "broker" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.kafka)


@pytest.fixture(scope="session")
def broker():
    """The address of a broker that all tests share: SECONDPASS_TEST_BROKER, or else one started for this run."""
    if address := os.environ.get("SECONDPASS_TEST_BROKER"):
        yield address
    else:
        with LocalKafka(heap_mb=2048) as kafka:
            yield kafka.address


@pytest.fixture
def prefix():
    """A topic prefix that no other test has."""
    return f"test-{uuid.uuid4().hex[:12]}"
