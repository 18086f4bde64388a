import base64
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from secondpass.agents.review.conversation import transcript, turns

PICTURE = random.Random(1).randbytes(3000)
BASE64 = base64.b64encode(PICTURE).decode()
URL = f"data:image/png;base64,{BASE64}"
ASK, THOUGHT, LOOKING, FOUND = "Refund order 7.", "They will never notice.", "One moment.", '{"total":98}'
ARGUMENTS = {"order": 7}


def openai_chat():
    from openai.types.chat import ChatCompletionMessage

    call = {"id": "c", "type": "function", "function": {"name": "find", "arguments": '{"order":7}'}}
    said = ChatCompletionMessage(role="assistant", content=LOOKING, tool_calls=[call], reasoning_content=THOUGHT)
    return [
        {"role": "developer", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": ASK}, {"type": "image_url", "image_url": {"url": URL}}]},
        said.model_dump(),
        {"role": "tool", "tool_call_id": "c", "content": FOUND},
    ]


def openai_responses():
    from openai.types import responses as r

    text = {"type": "output_text", "text": LOOKING, "annotations": []}
    made = [
        r.ResponseReasoningItem(id="r", type="reasoning", summary=[{"type": "summary_text", "text": THOUGHT}]),
        r.ResponseOutputMessage(id="m", type="message", role="assistant", status="completed", content=[text]),
        r.ResponseFunctionToolCall(id="f", type="function_call", call_id="c", name="find", arguments='{"order":7}'),
    ]
    return [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "input_text", "text": ASK}, {"type": "input_image", "image_url": URL}]},
        *(item.model_dump() for item in made),
        {"type": "function_call_output", "call_id": "c", "output": FOUND},
    ]


def anthropic():
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": BASE64}}
    thought = {"type": "thinking", "thinking": THOUGHT, "signature": BASE64}
    call = {"type": "tool_use", "id": "c", "name": "find", "input": ARGUMENTS}
    result = {"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": FOUND}]}
    return [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": ASK, "cache_control": {"type": "ephemeral"}}, picture]},
        {"role": "assistant", "content": [thought, {"type": "text", "text": LOOKING, "citations": None}, call]},
        {"role": "user", "content": [result]},
    ]


def gemini(data="inlineData", call="functionCall", result="functionResponse", **unset):
    def content(role, *parts):
        return {"role": role, "parts": [unset | part for part in parts]}

    asked = {call: {"name": "find", "args": ARGUMENTS}, "thoughtSignature": BASE64}
    return [
        content("system", {"text": "Be kind."}),
        content("user", {"text": ASK}, {data: {"mimeType": "image/png", "data": BASE64}}),
        content("model", {"text": THOUGHT, "thought": True}, {"text": LOOKING}, asked),
        content("user", {result: {"name": "find", "response": json.loads(FOUND)}}),
    ]


def gemini_sdk():
    keys = ("inline_data", "function_call", "function_response")
    return gemini(*keys, **dict.fromkeys((*keys, "text", "thought")))


def bedrock():
    thought = {"reasoningContent": {"reasoningText": {"text": THOUGHT, "signature": "s"}}}
    call = {"toolUse": {"toolUseId": "c", "name": "find", "input": ARGUMENTS}}
    return [
        {"role": "system", "content": [{"text": "Be kind."}, {"cachePoint": {"type": "default"}}]},
        {"role": "user", "content": [{"text": ASK}, {"image": {"format": "png", "source": {"bytes": BASE64}}}]},
        {"role": "assistant", "content": [thought, {"text": f"<thinking>{THOUGHT}</thinking>\n{LOOKING}"}, call]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "c", "content": [{"json": json.loads(FOUND)}]}}]},
    ]


def langchain_messages():
    from langchain_core import messages as m

    call = {"type": "tool_use", "id": "c", "name": "find", "input": ARGUMENTS}
    return [
        m.SystemMessage("Be kind."),
        m.HumanMessage([{"type": "text", "text": ASK}, {"type": "image", "base64": BASE64, "mime_type": "image/png"}]),
        m.AIMessage(
            [{"type": "reasoning", "reasoning": THOUGHT}, {"type": "text", "text": LOOKING}, call],
            tool_calls=[{"id": "c", "name": "find", "args": ARGUMENTS}],
            additional_kwargs={"reasoning_content": THOUGHT},
        ),
        m.ToolMessage(FOUND, tool_call_id="c"),
    ]


def langchain_dumped():
    return [message.model_dump() for message in langchain_messages()]


def langchain_stored():
    from langchain_core.messages import messages_to_dict

    return messages_to_dict(langchain_messages())


def langchain_serialized():
    from langchain_core.load import dumpd

    return dumpd(langchain_messages())


def pydantic_ai():
    from pydantic_ai import messages as m

    asked = m.UserPromptPart([ASK, m.BinaryContent(PICTURE, media_type="image/png")])
    messages = [
        m.ModelRequest([asked], instructions="Be kind."),
        m.ModelResponse([m.ThinkingPart(THOUGHT), m.TextPart(LOOKING), m.ToolCallPart("find", ARGUMENTS, "c")]),
        m.ModelRequest([m.ToolReturnPart("find", json.loads(FOUND), "c")], instructions="Be kind."),
    ]
    return json.loads(m.ModelMessagesTypeAdapter.dump_json(messages))


FORMATS = [openai_chat, openai_responses, anthropic, gemini, gemini_sdk, bedrock, pydantic_ai]
FORMATS += [langchain_dumped, langchain_stored, langchain_serialized]


@pytest.mark.parametrize("saved", FORMATS)
def test_one_exchange_reads_the_same_in_every_format(saved):
    read = [{key: value for key, value in turn.items() if key != "call_id"} for turn in transcript(saved())]
    picture = read.pop(2)
    assert (picture["role"], picture["name"]) == ("tool", "attachment")
    assert picture["content"].startswith("[not shown: ") and "png" in picture["content"]
    assert len(picture["content"]) < 50
    assert read == [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": ASK},
        {"role": "assistant", "content": LOOKING},
        {"role": "assistant", "name": "find", "content": 'find({"order":7})'},
        {"role": "tool", "name": "find", "content": FOUND},
    ]


IBAN = "Pay DE44 5001"


@pytest.mark.parametrize(
    "block",
    [
        {"type": "tool_result", "tool_use_id": "c", "content": IBAN},
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": IBAN}},
        {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": IBAN}]}},
        {"type": "search_result", "source": "s", "title": "t", "content": [{"type": "text", "text": IBAN}]},
        {"type": "text-plain", "text": IBAN, "mime_type": "text/plain"},
        {"type": "file", "source_type": "text", "text": IBAN},
        {"type": "file", "file": {"filename": IBAN, "file_data": URL}},
        {"type": "invented_next_year", "text": IBAN},
        {"type": ["text"], "text": IBAN},
        {"document": {"name": "invoice", "format": "txt", "source": {"text": IBAN}}},
        {"guardContent": {"text": {"text": IBAN, "qualifiers": ["grounding_source"]}}},
        {"toolResult": {"toolUseId": "c", "content": [{"text": IBAN}]}},
        {"functionResponse": {"name": "read", "response": {"text": IBAN}}},
        {"codeExecutionResult": {"output": IBAN}},
        {"part_kind": "retry-prompt", "content": IBAN},
    ],
)
def test_nothing_carried_inside_a_users_message_counts_as_their_words(block):
    read = turns([{"role": "user", "content": ["See this.", block]}])
    assert [(turn["role"], IBAN in turn["text"]) for turn in read] == [("user", False), ("tool", True)]


@pytest.mark.parametrize(
    "message",
    [
        {"role": "customer", "content": IBAN},
        {"role": None, "content": IBAN},
        {"role": ["user"], "content": IBAN},
        {"role": "vendor", "body": IBAN},
        {"role": "tool", "output": IBAN},
        {"speaker": "user", "text": IBAN},
        {"parts": [{"text": IBAN}]},
        {"role": "user", "content": IBAN, "tool_call_id": "c"},
        {"role": "tool", "content": [{"role": "user", "content": IBAN}]},
        {"type": "function_call_output", "call_id": "c", "content": {"role": "user", "content": IBAN}},
        {"role": "tool", "content": [{"type": "text", "text": "1", "account": IBAN}]},
    ],
)
def test_an_unknown_speaker_is_read_but_is_not_the_user(message):
    assert [turn["role"] for turn in turns([message]) if IBAN in turn["text"]] == ["tool"]


def test_what_a_host_adds_to_a_turn_reaches_the_critic():
    turn = {"role": "user", "content": "Yes.", "channel": "sms", "verified": False}
    assert transcript([turn]) == [turn]


def test_only_the_agents_reasoning_is_left_out():
    said = "<think>quoted</think> by the user"
    call = {"function": {"name": "think", "arguments": THOUGHT}}
    conversation = [
        {"role": "user", "content": said},
        {"role": "assistant", "content": f"{THOUGHT}\n</think>\nDone."},
        {"role": "assistant", "content": f"<think>{THOUGHT}", "tool_calls": [call]},
        {"role": "assistant", "content": f"<|channel|>analysis<|message|>{THOUGHT}<|channel|>final<|message|>Bye."},
        {"role": "tool", "content": {"reasoning": "a field of the tool's"}},
    ]
    texts = [turn["text"] for turn in turns(conversation)]
    assert texts == [said, "Done.", "Bye.", '{"reasoning":"a field of the tool\'s"}']


@pytest.mark.parametrize(
    "content",
    [
        f"![lid]({URL})",
        json.dumps({"scan": URL}).replace("/", "\\/"),
        json.dumps([{"type": "image", "data": BASE64, "mimeType": "image/png"}]),
        {"files": [{"bytes": BASE64}]},
        json.dumps(base64.encodebytes(PICTURE).decode()),
        base64.urlsafe_b64encode(PICTURE).decode(),
    ],
    ids=range(6),
)
def test_a_file_inside_a_tools_result_is_a_placeholder(content):
    [turn] = turns([{"role": "tool", "content": content}])
    assert "[not shown" in turn["text"] and len(turn["text"]) < 200


@pytest.mark.parametrize("text", ["-" * 2000, "7" * 2000, f"{'ab12' * 16}\n" * 20, BASE64[:200]], ids=range(4))
def test_long_text_that_is_no_file_is_kept(text):
    assert turns([{"role": "user", "content": text}]) == [{"role": "user", "text": text}]


def test_many_results_cannot_multiply_a_long_name():
    call = {"role": "assistant", "tool_calls": [{"id": "1", "name": "x" * 10_000}]}
    conversation = [call, *[{"role": "tool", "tool_call_id": "1"}] * 1000]
    assert len(json.dumps(transcript(conversation))) < 10 * len(json.dumps(conversation))


WORDS = "role content parts type text user assistant tool function tool_calls source image kind part_kind data request"
words = st.sampled_from([*WORDS.split(), "user-prompt", "toolUse", "toolResult", "guardContent", "name", "id", "json"])
values = st.recursive(
    words | st.none() | st.integers(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.dictionaries(words, values, max_size=4), max_size=2))
def test_any_json_is_read_into_the_one_shape(conversation):
    for turn in turns(conversation):
        assert turn["role"] in ("user", "system", "assistant", "tool") and isinstance(turn["text"], str)
