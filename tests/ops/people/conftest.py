from pathlib import Path

import pytest

from tests.ops.people.office import Office, access_file, judge, unique
from tests.support.kafka import Reader, Writer
from tests.support.model import ModelServer
from tests.support.service import service


@pytest.fixture(scope="package")
def office(broker):
    prefix = f"test-{unique()}"
    topics = [f"{prefix}.{name}" for name in ("feedback", "execute", "audit")]
    with (
        ModelServer(judge) as model,
        service(broker, prefix, Path(__file__).with_name("policy.yaml"), *model.flags),
        Writer(broker) as writer,
        Reader(broker, *topics) as reader,
    ):
        yield Office(broker, prefix, model, writer, reader)


@pytest.fixture(scope="package")
def access(tmp_path_factory):
    return access_file(tmp_path_factory.mktemp("console") / "access.yaml")


@pytest.fixture(scope="package")
def console(office, access):
    with office.console("--access", access) as console:
        yield console
