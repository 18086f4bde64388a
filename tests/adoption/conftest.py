import os

import pytest

from secondpass import Client, Cluster, Topics
from tests.adoption.shop import POLICY, fake_gate, unique
from tests.support.model import ModelServer
from tests.support.service import service

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_BANNER="1",
)


@pytest.fixture(scope="package")
def model():
    with ModelServer() as server:
        server.approve()
        yield server


@pytest.fixture(scope="package")
def live(broker, model, tmp_path_factory):
    """The cluster of a real gate that these tests share, so each uses ids of its own."""
    policy, prefix = tmp_path_factory.mktemp("shop") / "policy.yaml", unique("test")
    policy.write_text(POLICY)
    with service(broker, prefix, policy, *model.flags, "--critic-timeout", "60s"):
        yield Cluster(broker, Topics(prefix))


@pytest.fixture
def fake():
    return fake_gate()


@pytest.fixture
def gate(fake):
    with Client(fake, agent="bot") as client:
        yield client
