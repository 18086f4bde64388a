import gc
import os
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

# `python -m pytest` puts the root first on the path, where its folder agents/ would shadow the OpenAI Agents SDK.
sys.path.sort(key=lambda entry: Path(entry).resolve() == Path(__file__).resolve().parents[1])

pytest.register_assert_rewrite("tests.support")

from tests.support.shared_broker import SharedBroker, address_from  # noqa: E402

_QUICK = ("tests/agents/", "tests/schemas/")
_SLOW = ("tests/faults/", "tests/agents/test_cluster_simulation.py", "tests/agents/test_critic_pace.py")
"""Never quick. They go first, so that no worker is left alone with a long file at the end."""
_BROKER_PORT = "SECONDPASS_TEST_BROKER_PORT"


def pytest_addoption(parser):
    parser.addoption("--data", metavar="FOLDER", help="the folder that holds tau-bench/, for the tests on its rows")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Two for each core, since most tests wait on other processes. Named files run in this process."""
    if any(".py" in argument for argument in config.args):
        return 0
    return min(8, (os.cpu_count() or 1) * (1 if config.option.markexpr == "quick" else 2))


def pytest_configure(config):
    config.addinivalue_line("markers", "kafka: runs against a real broker; `-m 'not kafka'` leaves these out")
    config.addinivalue_line("markers", "quick: tests the pure core and the schemas; `-m quick` runs in under a minute")
    config.addinivalue_line("markers", "slow: is left out of `-m quick`")
    config.addinivalue_line("markers", "long: overlaps other tests, and is left out for CI's sake; `-m long` runs it")
    if folder := config.getoption("--data"):
        os.environ["SECONDPASS_TEST_DATA"] = str(Path(folder).resolve())
    indexes = tempfile.TemporaryDirectory(prefix="secondpass-index-", ignore_cleanup_errors=True)
    config.add_cleanup(indexes.cleanup)
    os.environ["SECONDPASS_INDEX_DIR"] = indexes.name
    if not hasattr(config, "workerinput"):
        shared = SharedBroker()
        config.add_cleanup(shared.close)
        os.environ[_BROKER_PORT] = str(shared.port)


def pytest_ignore_collect(collection_path, config):
    """Merely importing the other tests, with their agent frameworks, would take much of the quick subset's minute."""
    if config.option.markexpr == "quick" and collection_path.name.startswith("test_"):
        return not collection_path.relative_to(config.rootpath).as_posix().startswith(_QUICK) or None
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "broker" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.kafka)
        if item.nodeid.startswith(_SLOW):
            item.add_marker(pytest.mark.slow)
        if item.nodeid.startswith(_QUICK) and not {"kafka", "slow"} & {mark.name for mark in item.iter_markers()}:
            item.add_marker(pytest.mark.quick)
    items.sort(key=lambda item: not item.nodeid.startswith(_SLOW))


def pytest_collection_finish():
    """Every full collection would otherwise walk all the agent frameworks that the tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def broker():
    """The address of a broker that all tests share: SECONDPASS_TEST_BROKER, or else one started for this run."""
    return os.environ.get("SECONDPASS_TEST_BROKER") or address_from(int(os.environ[_BROKER_PORT]))


@pytest.fixture
def prefix(request):
    """A topic prefix that no other test has. Its topics go afterwards, since thousands slow every listing down."""
    address = request.getfixturevalue("broker") if "broker" in request.fixturenames else None
    yield (name := f"test-{uuid.uuid4().hex[:12]}")
    if address:
        from tests.support.kafka import delete_topics_under

        delete_topics_under(address, name)
