"""A rule that cannot be what was meant loads, names its line and the remedy, and stops its action."""

from datetime import timedelta
from pathlib import Path

import pytest

from secondpass.agents.rules.rulebook import Rulebook
from secondpass.ops.evaluation.signals import signals
from secondpass.schemas import wire
from secondpass.schemas.policy import Policy
from secondpass.schemas.policy_file import PolicyError
from tests.agents.rules.support import HEAD, PASSES, UNKNOWN, inspect, result
from tests.support.data import ROOT

POLICY = f"""{HEAD}history: {{window: 1d}}
lists:
  words: [a, b]
values:
  shared: args.amount > 5
actions:
  other: {{criticality: low, critic: none}}
  act:
    criticality: high
    critic: none
    arguments:
      properties:
        account: {{type: string}}
        amount: {{type: number}}
        env: {{enum: [staging, production]}}
        lines: {{type: array, items: {{type: object, additionalProperties: false, properties: {{sku: {{}}}}}}}}
    rules:
      - id: r
        when: WHEN
"""
WHEN, LIST, VALUE = 23, 7, 9
ENUM = "{enum: [staging, production]}"
ARGS = {"account": "x", "amount": 1, "env": "staging", "lines": []}


def load(when, *edit):
    return Rulebook.parse(POLICY.replace("WHEN", when).replace(*edit or ("", "")))


def judged(book, action="act"):
    return result(book, ARGS, facts={"ok": True, "no": False}, history=[], action=action)


CERTAIN = [
    ("! facts.no", (), WHEN, "single quotes"),
    ("&rule ! facts.no", (), WHEN, "leading !"),
    ('! "facts.no"', (), WHEN, "leading !"),
    ("shared", ("args.amount > 5", "! facts.no"), VALUE, "leading !"),
    (">-\n          facts.no // frozen\n          || facts.ok", (), WHEN, "start the text with |"),
    ("facts.no // frozen\n          || facts.ok", (), WHEN, "swallows"),
    ('args.account.matches("\\bDROP\\b")', (), WHEN, "backspace"),
    ("\"args.account.matches(r'\\bDROP')\"", (), WHEN, "backspace"),
    ("lists.words.exists(w, args.account.matches(w))", ("[a, b]", '["\\bDROP"]'), WHEN, "backspace"),
    ('lists.words.exists(w, args.account.matches("\\b" + w + "\\b"))', (), WHEN, "backspace"),
    ('args.account.matches(lists.words.join("|"))', ("[a, b]", '["\\bDROP"]'), WHEN, "backspace"),
    ("args.account.matches(shared)", ("args.amount > 5", "subject + '\\b'"), VALUE, "backspace"),
    ('args.account.contains("\\bin")', (), WHEN, "r before"),
    ('args.account.lowerAscii().matches(r"\\b(DROP|alter)\\b")', (), WHEN, "lower case"),
    ('args.env == "prod"', (ENUM, f"{{anyOf: [{ENUM}, {{type: 'null'}}]}}"), WHEN, "did you mean 'production'"),
    ('args.env.upperAscii() == "PROD"', (), WHEN, "did you mean 'PRODUCTION'"),
    ('args.env.startsWith("Prod")', (), WHEN, "never true"),
    ("'args.env in {\"prod\": 1}'", (), WHEN, "did you mean 'production'"),
    ("'{\"prod\": true}[?args.env].orValue(false)'", (), WHEN, "did you mean 'production'"),
    ("'args.account in {4815: true}'", (), WHEN, "in quotes"),
    ('facts.no && args.account.matches("(?=a)")', (), WHEN, "RE2"),
    ('args.account.startsWith("C:\\temp")', (), WHEN, "r before"),
    ("args.account in lists.words", ("[a, b]", "[481516234200]"), WHEN, "lists.words in quotes"),
    ("args.account in lists.words", ("[a, b]", "[DE12, 4815]"), WHEN, "never 4815"),
    ("args.account in lists.words", ("[a, b]", "[\u201cx\u201d]"), LIST, "curly quotes"),
    ("facts.no && args.account == 4815", (), WHEN, "in quotes"),
    ('args.amount == "5"', (), WHEN, "take the quotes off"),
    ("shared", ("args.amount > 5", 'args.amount > "5"'), VALUE, "take the quotes off"),
    ("subject == 42", (), WHEN, "in quotes"),
    ('shared == "x"', ("args.amount > 5", "args.?account"), WHEN, "orValue"),
    ('args.env == "prod"', (), WHEN, "did you mean 'production'"),
    ('args.?env.orValue("staging") == "live"', (), WHEN, "'staging', 'production'"),
    ('facts.no && args.env in ["staging", "Production"]', (), WHEN, "did you mean 'production'"),
    ("args.env in lists.words", ("[a, b]", "[prod]"), WHEN, "did you mean 'production'"),
    ('args.account.lowerAscii().contains("DROP")', (), WHEN, "lower case"),
    ("args.lines.exists(line, has(line.skew))", (), WHEN, "never has a field 'skew'"),
    ('history.exists(past, past.outcome == "executed")', (), WHEN, "did you mean 'execute'"),
    ('history.exists(past, past.action == "othr")', (), WHEN, "did you mean 'other'"),
    ('conversation.exists(turn, turn.role == "human")', (), WHEN, "'user'"),
    ("'\"tools\" in origin(args.account)'", (), WHEN, "did you mean 'tool'"),
    ("facts.no && !args.account in lists.words", (), WHEN, "brackets"),
    ("facts.no && 'x' in args.account", (), WHEN, "contains"),
    ("facts.ok != facts.ok", (), WHEN, "itself"),
    ("facts.no", ("account: {type: string}", 'account: {not: {pattern: "\\bx"}}'), 17, "backspace"),
    ("facts.no", ("    rules:", "    <<: {queue: q}\n    rules: []\n    rules:"), 12, "'rules' is repeated"),
]


@pytest.mark.parametrize(("when", "edit", "line", "words"), CERTAIN)
def test_a_certain_mistake_stops_its_action_alone_and_survives_the_audit(when, edit, line, words):
    book = load(when, *edit)
    assert [each for each in book.warnings if each.startswith(f"policy:{line}: ") and words in each], book.warnings
    assert (judged(book), judged(book, "other")) == (UNKNOWN, PASSES)
    audited = Rulebook(Policy.model_validate_json(wire.dumps(book.policy)))
    assert (audited.policy.digest, judged(audited)) == (book.policy.digest, UNKNOWN)


@pytest.mark.parametrize(
    ("when", "edit", "line", "words"),
    [
        ('args.env == "production" || args.env == "prod"', (), WHEN, "never 'prod'"),
        ("args.env in lists.words", (), WHEN, "never 'a'"),
        ('args.env.contains("live")', (), WHEN, "never true"),
        ('args.env in ["west-1", "west-2"]', ("production]", "west-1, west-3]"), WHEN, "never 'west-2'"),
        ('args.account < "5000"', (), WHEN, "double()"),
        ("type(args.account) == int && args.account == 1", (), WHEN, "in quotes"),
        ("args.amount in lists.words", ("[a, b]", "[0012]"), LIST, "0012 as a number"),
        ("args.amount in lists.words", ("[a, b]", "[+4915112345]"), LIST, "as a number"),
        ("args.account in lists.words", ("[a, b]", "\n    - order #12"), LIST + 1, "leaves 'order'"),
        ("args.account in lists.words", ("[a, b]", "\n    - a\n     - b"), LIST + 1, "one item"),
        ("args.account in lists.words", ("[a, b]", "[a\u200b]"), LIST, "invisible"),
        ("facts.no", ("{type: number}", "{type: number, maximun: 0}"), 18, "did you mean 'maximum'"),
        ("facts.no", ("{type: number}", "{type: number, max: 0}"), 18, "did you mean 'maximum'"),
    ],
)
def test_what_is_only_suspect_draws_a_warning_and_is_evaluated(when, edit, line, words):
    book = load(when, *edit)
    [warning] = book.warnings
    assert warning.startswith(f"policy:{line}: ") and words in warning and "rule_error" not in warning
    assert judged(book) == PASSES and not book.policy.misread


@pytest.mark.parametrize(
    ("when", "edit"),
    [
        ("'!facts.ok'  # Unverified.", ()),
        ("!!str facts.no", ()),
        ('args.account.contains("\\b") || args.env.startsWith("prod")', ()),
        ('args.account.lowerAscii().matches("(?i)DROP") || args.account.lowerAscii().matches(r"a\\S")', ()),
        ("|\n          facts.no // frozen\n          || facts.no", ()),
        (">-\n          args.account == 'http://a'\n          || facts.no // frozen", ()),
        ('args.account.matches(r"\\bDROP\\b")', ()),
        ("args.account in lists.words", ("[a, b]", "[no, on, NO, off, 2026-01-01, 12:30]")),
        ("args.account in lists.words", ("[a, b]", "['4815', 4815]")),
        ("args.env in lists.words", ("[a, b]", "[production, sandbox]")),
        ("args.account == null", ()),
    ],
)
def test_a_sound_policy_draws_no_warning(when, edit):
    book = load(when, *edit)
    assert (book.warnings, judged(book)) == ([], PASSES) and "misread" not in book.policy.on_wire()


def test_no_policy_of_the_project_draws_a_warning():
    files = [*ROOT.glob("examples/*/policy.yaml"), *ROOT.glob("tests/contract/*.yaml")]
    assert files and [warning for file in files for warning in Rulebook.load(file).warnings] == []


@pytest.mark.parametrize("when", ["!facts.ok", "!(facts.ok) && facts.no", "facts.ok ? facts.no : true"])
def test_an_expression_that_yaml_refuses_is_told_to_take_quotes(when):
    with pytest.raises(PolicyError, match=f"policy:{WHEN}: .*single quotes"):
        load(when)


def test_nobody_may_approve_past_a_mistaken_deny():
    [finding] = inspect(load("! facts.no\n        then: deny"), ARGS).findings
    assert (finding.id, finding.overridable, finding.then, finding.fix) == ("r", False, None, "Correct the policy.")


def test_lint_fails_a_certain_mistake():
    found = signals(load("! facts.no"), Path("absent.json"), timedelta(days=1))
    assert found["rules"] == ["A mistake in the policy stops every act as rule_error."]


def test_anchors_cannot_grow_a_policy_without_bound(monkeypatch):
    monkeypatch.setattr("secondpass.schemas.policy_file.MAX_VALUES", 10_000)
    doubling = "".join(f"  l{n + 1}: &l{n + 1} [*l{n}, *l{n}]\n" for n in range(60))
    with pytest.raises(PolicyError, match="over 10,000 values"):
        load("facts.no", "  words: [a, b]\n", f"  l0: &l0 [a]\n{doubling}")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("version: 1", "version:\u00a01"), "line 1 has a no-break space"),
        (("  words:", "\twords:"), f"line {LIST} has a tab"),
        (("[a, b]", "\n    - #ops"), r"^policy:\d+: lists.words.0: this item is empty[^\n]*$"),
    ],
)
def test_a_refusal_names_what_cannot_be_seen_in_the_file(edit, message):
    with pytest.raises(PolicyError, match=message):
        load("facts.no", *edit)
