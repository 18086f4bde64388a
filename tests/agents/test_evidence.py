import json
import subprocess
import sys

import pytest

from secondpass.agents.critic.prompt import build_prompt
from secondpass.agents.review.evidence import evidence, fingerprint, points_at_something
from secondpass.agents.review.hiding import MAX_SPELLINGS, TooMuchToHide
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.schemas import wire
from secondpass.schemas.policy import Policy
from secondpass.schemas.proposal import Proposal

PAST = {"id": "0", "action": "act", "arguments": {"card": "4111 1111 1111 1111"}, "outcome": "execute"}


def action(*hide, **options):
    spec = {"criticality": "high", "patterns": [{"id": "wrong", "check": "It is wrong."}]}
    head = {"version": 1, "name": "t", "queues": {"q": {"sla": "1h"}}, "default_queue": "q"}
    policy = Policy.model_validate(head | {"context": {"hide": list(hide)}, "actions": {"act": spec}})
    return Rulebook(policy, **options).actions["act"]


def proposal(**fields):
    return Proposal(**{"id": "1", "subject": "s", "action": "act", "arguments": {}} | fields)


def said_with_hidden(value, text):
    asked = proposal(facts={"secret": value}, conversation=[{"role": "tool", "content": text}])
    return evidence(action("facts.secret"), asked)["conversation"][0]["content"]


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("pat@example.com", '{"email": "pat@example.com"}', '{"email": "[hidden]"}'),
        ("pat@example.com", "Write to PAT@Example.com.", "Write to [hidden]."),
        ("pat@example.com", "/users?to=pat%40example.com&x=1", "/users?to=[hidden]&x=1"),
        ("4111111111111111", "It is 4111 1111-1111 1111, thanks", "It is [hidden], thanks"),
        ("4111 1111 1111 1111", "card4111111111111111", "[hidden]"),
        ("José", json.dumps("Dear\nJosé"), '"Dear\\n[hidden]"'),
        ("José", "Jose\u0301!", "[hidden]\u0301!"),
        ("pat+1@example.com", r'"pat\u002B1@example.com"', '"[hidden]"'),
        ("O'Brien & Co", r"O&#39;Brien &amp; Co, O\u0027Brien \u0026 Co", "[hidden], [hidden]"),
        ("Straße 12", "STRASSE 12", "[hidden]"),
        ("王芳", "我是王芳。", "我是[hidden]。"),
        ("Pat", "Pat wants a patch", "[hidden] wants a patch"),
        (1250, "1,250 is not 12.50 or 31250", "[hidden] is not 12.50 or 31250"),
        (42, '{"secret": 42, "size": 42}', '{"[hidden], "size": 42}'),
        ({"names": ["Ann Lee", "Lee Ray"]}, "Ann Lee Ray", "[hidden]"),
        ("", "Nothing to hide.", "Nothing to hide."),
    ],
)
def test_a_hidden_value_is_hidden_in_every_spelling_and_nothing_else_is(value, text, shown):
    assert said_with_hidden(value, text) == shown


def test_a_hidden_value_is_hidden_in_every_part_of_the_evidence():
    cards = ["4111111111111111", "5500000000000004"]
    asked = proposal(
        subject=f"holder-{cards[0]}",
        arguments={"to": int(cards[0]), "amount": 5},
        facts={"user": {"cards": cards, "age": 42}, "limits": dict.fromkeys(cards, 9)},
        sources=[{"id": "statement", "text": f"Card {cards[1]}"}],
        conversation=[{"role": "user", "parts": [{"text": cards[0]}], "note": cards[1]}],
    )
    view = evidence(action("facts.user"), asked, [PAST], {"payer": asked.facts["user"], "count": 42})
    assert "1111" not in (text := wire.dumps(view).decode()) and "5500" not in text
    assert view["arguments"] == {"to": "[hidden]", "amount": 5} and len(view["facts"]["limits"]) == 2
    assert view["values"] == {"payer": {"cards": ["[hidden]"] * 2, "age": "[hidden]"}, "count": 42}


def test_an_argument_hidden_now_is_hidden_in_history_too():
    assert evidence(action("arguments.card"), proposal(), [PAST])["history"][0]["arguments"] == {"card": "[hidden]"}


@pytest.mark.parametrize("path", ["conversation", "conversation.content", "conversation.*", "conversation.parts"])
def test_a_conversation_can_be_hidden_in_the_shape_it_came_in_or_the_shape_it_is_read_in(path):
    asked = proposal(facts={"user": 1}, conversation=[{"role": "user", "parts": [{"text": "My secret."}]}])
    view = evidence(action(path), asked)
    assert "secret" not in wire.dumps(view).decode() and view["facts"] == {"user": 1}
    assert fingerprint(asked, view)


def test_a_hidden_word_does_not_erase_who_spoke():
    asked = proposal(facts={"kind": "user"}, conversation=[{"role": "user", "content": "Hello"}])
    assert evidence(action("facts.kind"), asked)["conversation"] == asked.conversation


@pytest.mark.parametrize(("values", "text"), [(MAX_SPELLINGS + 1, ""), (2000, "word " * 100_000)], ids=["many", "long"])
def test_a_search_too_large_to_finish_quickly_is_refused(values, text):
    with pytest.raises(TooMuchToHide, match=r"context\.hide"):
        said_with_hidden([f"value-{number}" for number in range(values)], text)


def test_pictures_outside_the_conversation_are_placeholders_but_a_command_is_shown_whole():
    data = "QUJDREVGR0hJSktM" * 100
    arguments = {"photo": f"data:image/png;base64,{data}", "command": f"echo {data} | base64 -d"}
    view = evidence(action(), proposal(arguments=arguments, facts={"scan": data}))
    assert view["arguments"] == arguments | {"photo": "[not shown: image/png]"}
    assert view["facts"] == {"scan": "[not shown: 1,600 characters of base64]"}


def test_history_and_values_are_explained_only_when_present_and_earn_no_new_review():
    act, asked = action(), proposal(facts={"history": [1], "values": {"a": 1}})
    bare, full = evidence(act, asked), evidence(act, asked, [PAST], {"total": 5})
    assert full.keys() - bare.keys() == {"history", "values"}
    assert fingerprint(asked, bare) == fingerprint(asked, full)
    plain, explained = (build_prompt(act.brief, wire.dumps(view).decode()) for view in (bare, full))
    assert plain.system == explained.system
    assert [name in prompt.user for prompt in (plain, explained) for name in ("`history`", "`values`")] == [0, 0, 1, 1]


def test_the_evidence_does_not_depend_on_the_order_of_a_worked_out_map():
    views = [evidence(action(), proposal(), shown={"v": [dict.fromkeys(keys, 1)]}) for keys in ("ab", "ba")]
    assert wire.dumps(views[0]) == wire.dumps(views[1])


def test_the_result_of_an_earlier_try_is_no_new_evidence_but_the_users_answer_is():
    def asked_after(*more):
        asked = proposal(conversation=[{"role": "user", "parts": [{"text": "Do it."}]}, *more])
        return fingerprint(asked, evidence(action(), asked))

    tried = {"role": "model", "parts": [{"functionCall": {"name": "act", "args": {}}}]}
    refused = {"role": "user", "parts": [{"functionResponse": {"name": "act", "response": {"error": "stopped"}}}]}
    assert asked_after() == asked_after(tried, refused) != asked_after(tried, {"role": "user", "content": "Yes."})


def test_a_finding_points_into_the_conversation_that_the_critic_read():
    asked = proposal(conversation=[{"role": "user", "parts": [{"text": "Do it."}]}])
    assert points_at_something(action(), asked, "conversation[0].content")
    assert not points_at_something(action(core_version=1), asked, "conversation[0].content")


def test_version_one_keeps_the_evidence_that_its_trails_recorded():
    turn = {"role": "model", "parts": [{"text": "pat@example.com", "thought": True}]}
    asked = proposal(facts={"email": "pat@example.com"}, conversation=[turn])
    view = evidence(action("facts.email", core_version=1), asked)
    assert (view["facts"], view["conversation"]) == ({"email": "[hidden]"}, [turn])


def test_the_critic_loads_without_the_rule_engine():
    program = "import sys; from secondpass.agents.critic import ModelCritic; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "secondpass.agents.critic.model" in loaded
    assert not [name for name in loaded if name.startswith(("secondpass.agents.rules", "cel"))]
