import json

import pytest

from secondpass.ops.console import Access, Options, Provider
from secondpass.ops.terminal.failure import Failure
from tests.support.processes import run_cli

TOKENS = Access(people=[{"name": "ann", "token_sha256": "0" * 64}])


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"host": "0.0.0.0"}, "--access"),
        ({"host": "::"}, "--access"),
        ({"host": ""}, "--access"),
        ({"url": "https://review.example"}, "--access"),
        ({"host": "0.0.0.0", "access": TOKENS}, "--url"),
        ({"url": "review.example", "access": TOKENS}, "--url"),
        ({"access": Access(people=[{"name": "ann"}])}, "Nobody could sign in"),
        ({"provider": Provider("https://id.example", "console")}, "--access"),
        ({"access": TOKENS, "secret": "short"}, "32 characters"),
    ],
)
def test_an_unsafe_console_does_not_start(options, remedy):
    with pytest.raises(Failure, match=remedy):
        Options(**options)


def test_keys_are_not_fetched_in_the_clear():
    with pytest.raises(Failure, match="https"):
        Provider("http://id.example", "console")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no people"),
        ("people: [{name: ann, qeues: all}]", "qeues"),
        ("people: [{name: ann, queues: finance}]", "queues"),
        ("people: [{name: ann}, {name: Ann}]", "one name"),
        ("people: [{name: ann, queues: [a], queues: all}]", "duplicate key"),
        ("people: [", "not valid YAML"),
    ],
)
def test_a_faulty_access_file_names_its_fault(tmp_path, text, cause):
    (tmp_path / "access.yaml").write_text(text)
    with pytest.raises(Failure, match=cause):
        Access.load(tmp_path / "access.yaml")


def test_rights_add_up_and_strangers_have_none():
    groups = [{"name": "fraud", "queues": ["risk"], "may": ["brake"]}]
    access = Access(people=[{"name": "ross", "queues": ["finance"]}], groups=groups)
    assert access.reviewer("Ross", ["fraud"]).rights == ["finance", "risk"]
    assert access.reviewer("ross").powers == set()
    assert [access.reviewer(name, ["other"]) for name in ("fraud", "roß")] == [None, None]


def test_a_new_token_opens_the_door_for_its_hash():
    made = json.loads(run_cli("console", "--new-token", "--json").stdout)
    access = Access(people=[{"name": "ann", "token_sha256": made["token_sha256"]}])
    assert (access.holder(made["token"]).name, access.holder(made["token_sha256"])) == ("ann", None)


def test_a_misspelt_queue_is_named_with_its_likely_spelling():
    access = Access(people=[{"name": "fay", "queues": ["finanse", "risk"]}, {"name": "ann", "queues": "all"}])
    [warning] = access.unknown_queues({"finance", "risk"})
    assert warning.endswith("gives fay the queue 'finanse', which does not exist; did you mean 'finance'?")
