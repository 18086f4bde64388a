import re
import subprocess

import pytest

from secondpass.ops.learning.yaml_edit import diff, edit
from secondpass.schemas.policy_file import parse_yaml

TEXT = """\
# top
common: &common {id: shared, when: a}  # shared by two
actions:
  block:  # an action
    rules:
      # before the first
      - id: one
        when: >-
          a &&
          b

        message: Één.  # beside
      # between
      -
        id: two
        when: |
          c
      - *common
    # after the rules
    critic: none
  flush:
    rules: &list
    - {id: one, when: a}
    - {id: two, when: 'b'}  # quoted
  flow: {rules: [{id: one, when: a}, {id: two, when: b},], critic: none}
  alias:
    rules: *list  # borrowed
  empty: &empty
    rules: []
  merged:
    <<: *empty
    critic: none
  last:
    description: >
      Ends in a folded text.
"""
SAVED = {
    "plain": TEXT,
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "no last line end": TEXT + "    critic: none",
}
NEW = {"id": "no", "when": '!has(a.b) ? "x: #y" : [1, {2: 3}]', "message": "Two\nlines, \u202ereversed"}
CHANGES = {
    "add": lambda rules: [*rules, NEW],
    "change the first": lambda rules: [rule | NEW for rule in rules[:1]] + rules[1:],
    "change the last": lambda rules: rules[:-1] + [rule | {"when": "!z"} for rule in rules[-1:]],
    "remove the first": lambda rules: rules[1:],
    "remove the second": lambda rules: rules[:1] + rules[2:],
}
GO_WITH_THEIR_ENTRY = {"remove the first": {"# beside"}, "remove the second": {"# quoted"}}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("change", CHANGES)
def test_an_edit_gives_the_wanted_data_and_keeps_comments_and_line_ends(saved, change):
    text = SAVED[saved]
    before = parse_yaml(text, "")[0]["actions"]
    for name, action in before.items():
        wanted = CHANGES[change](action.get("rules", []))
        edited = edit(text, ["actions", name, "rules"], wanted)
        after = parse_yaml(edited, "")[0]["actions"]
        follower = {"flush": "alias", "empty": "merged"}.get(name, name)
        assert after == before | {each: before[each] | {"rules": wanted} for each in (name, follower)}, edited
        lost = set(re.findall(r"# [a-z ]+", text)) - set(re.findall(r"# [a-z ]+", edited))
        assert lost <= GO_WITH_THEIR_ENTRY.get(change, set())
        assert edited.count("\r\n") in (0, edited.count("\n")) and "\u202e" not in edited


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1", "--binary"]])
def test_a_diff_applies(tmp_path, saved, tool):
    (old := tmp_path / "my policy.yaml").write_bytes(SAVED[saved].encode())
    edited = edit(SAVED[saved], ["actions", "last", "rules"], [NEW])
    patch = "# A summary.\n" + diff(old.name, SAVED[saved], edited) + diff("new.yaml", None, "a: 1\n")
    subprocess.run(tool, input=patch.encode(), cwd=tmp_path, check=True, capture_output=True)
    assert (old.read_bytes().decode(), (tmp_path / "new.yaml").read_text()) == (edited, "a: 1\n")


@pytest.mark.parametrize("text", ["cases: []\n", "cases: [a]\n", "cases:\n  - a\n"])
@pytest.mark.parametrize("said", ["? why", "?", ":)", "<<", "*a", "a, b]", "a\n- b: c", "a\u2028b: c", "012"])
def test_a_proposals_text_never_becomes_structure(text, said):
    for case in ({"list": [said]}, {"value": said}, {said: 1}):
        wanted = [*parse_yaml(text, "")[0]["cases"], case]
        assert parse_yaml(edit(text, ["cases"], wanted), "")[0] == {"cases": wanted}
