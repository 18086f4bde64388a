"""What programs in other languages are written against."""

import json
import os
import shutil
import subprocess

import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from secondpass.ops.local.distribution import class_path
from secondpass.ops.specs.documents import documents
from secondpass.streams.kafka.topics import partition_of
from tests.streams.test_gate import POLICY, refund
from tests.support.data import ROOT
from tests.support.kafka import read_all
from tests.support.model import ModelServer
from tests.support.service import service

PUBLISHED = {path.name: json.loads(path.read_text()) for path in (ROOT / "docs/schemas").iterdir()}


def validate(name, value):
    jsonschema_rs.validate(PUBLISHED[f"{name}.schema.json"], value, validate_formats=True)


def test_the_published_schemas_are_those_of_the_models():
    assert documents() == PUBLISHED, "run `secondpass schemas docs/schemas`"


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*/policy.yaml")), ids=lambda path: path.parent.name)
def test_an_editor_would_accept_each_example_policy_and_refuse_a_misspelling(path):
    policy = YAML(typ="safe").load(path)
    validate("Policy", policy)
    with pytest.raises(jsonschema_rs.ValidationError):
        validate("Policy", policy | {"qeues": {}})


@pytest.mark.skipif(not shutil.which("javac") and not os.environ.get("CI"), reason="needs a JDK, 17 or later")
def test_apaches_java_client_gets_a_verdict_and_the_records_fit_the_schemas(broker, prefix):
    proposal = refund("from-java")
    validate("Proposal", proposal)
    with ModelServer() as model, service(broker, prefix, POLICY, *model.flags, partitions=3):
        command = ["java", "-cp", class_path(), ROOT / "examples/java/Propose.java", broker, prefix]
        printed = subprocess.check_output([*command, proposal["subject"], json.dumps(proposal)], timeout=150)
    assert json.loads(printed)["outcome"] == "execute"
    assert [record.partition for record in read_all(broker, f"{prefix}.proposed")] == [
        partition_of(proposal["subject"], 3)
    ]
    [executed] = read_all(broker, f"{prefix}.execute")
    validate("Verdict", executed.json)
    for record in read_all(broker, f"{prefix}.audit"):
        validate("AuditRecord", record.json)
