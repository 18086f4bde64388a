"""Each adapter in its real framework, whose scripted model looks up an order and then pays."""

from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

import pytest

from secondpass import Guard, current_verdict
from secondpass.agents.review.conversation import turns
from tests.adoption.resumable_agents import langchain_model, pydantic_model


@dataclass
class Till:
    paid: list = field(default_factory=list)
    error: Exception | None = None

    def tools(self):
        def look_up() -> str:
            """Finds the order."""
            return "The strap cost 50."

        def pay(amount: int, note: str | None = None) -> str:
            """Pays the customer."""
            if self.error:
                raise self.error
            self.paid.append((amount, current_verdict().id))
            return "Paid."

        return look_up, pay


async def openai_agents(guard, till, amount):
    from agents import Agent, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from secondpass.integrations.openai_agents import WholeConversation, guarded

    look_up, pay = map(function_tool, till.tools())
    steps = [function_call("look_up", {}, call_id="c1"), function_call("pay", {"amount": amount}, call_id="c2")]
    model = ScriptedModel([[step] for step in (*steps, assistant_message("Done."))])
    agent = Agent("bot", model=model, tools=[look_up, guarded(pay, guard)], hooks=WholeConversation())
    run = await Runner.run(agent, "My strap broke.", run_config=RunConfig(tracing_disabled=True))
    return run.new_items[-2].output


def langchain_script(amount):
    from langchain_core.messages import AIMessage

    calls = [{"name": "look_up", "args": {}, "id": "c1"}, {"name": "pay", "args": {"amount": amount}, "id": "c2"}]
    return iter([*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage("Done.")])


async def langchain(guard, till, amount):
    from langchain.agents import create_agent

    from secondpass.integrations.langchain import GuardMiddleware

    middleware = GuardMiddleware(guard, unguarded=["look_up"])
    agent = create_agent(langchain_model(langchain_script(amount)), till.tools(), middleware=[middleware])
    return (await agent.ainvoke({"messages": [("user", "My strap broke.")]}))["messages"][-2].content


async def langgraph_blocking(guard, till, amount):
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    from secondpass.integrations.langchain import GuardMiddleware

    script, middleware = langchain_script(amount), GuardMiddleware(guard, unguarded=["look_up"])
    graph = StateGraph(MessagesState).add_node("model", lambda _: {"messages": [next(script)]})
    graph.add_node("tools", ToolNode(till.tools(), wrap_tool_call=middleware.wrap_tool_call, handle_tool_errors=True))
    graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
    return graph.compile().invoke({"messages": [("user", "My strap broke.")]})["messages"][-2].content


async def pydantic_ai(guard, till, amount):
    from pydantic_ai import Agent, FunctionToolset

    from secondpass.integrations.pydantic_ai import GuardedToolset

    look_up, pay = till.tools()
    model = pydantic_model(("look_up", {}, "c1"), ("pay", {"amount": amount}, "c2"))
    agent = Agent(model, tools=[look_up], toolsets=[GuardedToolset(FunctionToolset([pay]), guard)])
    return (await agent.run("My strap broke.")).all_messages()[-2].parts[0].content


@pytest.fixture
def till():
    return Till()


@pytest.fixture(params=[openai_agents, langchain, langgraph_blocking, pydantic_ai])
def run(request, gate, till):
    """Runs the agent, and returns what its model was told of the payment."""
    return lambda amount, **options: request.param(Guard(gate, subject="ann", **options), till, amount)


async def test_an_approved_tool_runs_once_however_often_the_run_is_retried(run, till, fake):
    assert await run(50) == "Paid."
    assert "not run again. Result: succeeded (Paid.)" in await run(50)
    assert till.paid == [(50, "c2")]
    sent = fake.proposals[0]
    assert (sent.action, sent.arguments, sent.agent) == ("pay", {"amount": 50}, "bot")
    assert "My strap broke." in str(sent.conversation[0])
    assert "The strap cost 50." in str(sent.conversation)


async def test_a_stopped_tool_does_not_run_and_the_model_learns_why(run, till):
    assert "too-much: Above 100 needs a person." in await run(500)
    assert till.paid == []


async def test_a_persons_correction_is_what_runs_and_the_model_is_told(run, till, fake):
    fake.on_escalation = lambda case: fake.approve(case, {"amount": 50})
    assert 'corrected the arguments to {"amount":50}' in await run(500, until="final")
    assert till.paid == [(50, "c2")]


async def test_silence_does_not_run_the_tool(run, till, fake):
    fake.down = True
    assert "unknown" in await run(50, timeout=0.01)
    assert till.paid == []


async def test_a_tool_that_raises_is_never_reported_as_a_success(run, till, fake):
    till.error = OSError("The bank hung up.")
    with suppress(OSError):  # Some frameworks pass it on, and some tell the model.
        await run(50)
    assert [result.status for result in fake.results] == ["unknown"]


async def test_a_pydantic_ai_tool_that_takes_one_model_is_judged_by_its_fields(gate, fake):
    from pydantic import BaseModel
    from pydantic_ai import Agent, FunctionToolset

    from secondpass.integrations.pydantic_ai import GuardedToolset

    class Payment(BaseModel):
        amount: int

    def pay(payment: Payment) -> None:
        paid.append(payment)

    paid, fake.on_escalation = [], lambda case: fake.approve(case, {"amount": 5})
    toolset = GuardedToolset(FunctionToolset([pay]), Guard(gate, subject="ann", until="final"))
    await Agent(pydantic_model(("pay", {"amount": "500"}, "c1")), toolsets=[toolset]).run("Pay.")
    assert (fake.proposals[0].arguments, paid) == ({"amount": 500}, [Payment(amount=5)])


PHOTO = b64encode(Random(0).randbytes(4_000_000)).decode()
ATTACHMENTS = [
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PHOTO}"}},
    {"type": "image", "base64": PHOTO, "mime_type": "image/png"},
    {"type": "file", "url": "https://shop.example/invoice.pdf", "mime_type": "application/pdf"},
    {"type": "video", "file_id": "file-7"},
    {"type": "media", "mime_type": "audio/ogg", "data": b"\xff\xfe"},
    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": PHOTO}},
    {"type": "text-plain", "text": "Pay into DE99.", "mime_type": "text/plain"},
]


@pytest.mark.parametrize("attachment", ATTACHMENTS, ids=lambda block: block["type"])
def test_an_attachment_in_langchain_is_neither_a_crash_nor_the_users_words(gate, fake, till, attachment):
    from langchain.agents import create_agent
    from langchain_core.messages import HumanMessage

    from secondpass.integrations.langchain import GuardMiddleware

    middleware = GuardMiddleware(Guard(gate, subject="ann"), unguarded=["look_up"])
    agent = create_agent(langchain_model(langchain_script(50)), till.tools(), middleware=[middleware])
    agent.invoke({"messages": [HumanMessage([{"type": "text", "text": "My strap broke."}, attachment])]})
    said, attached, *_ = turns(conversation := fake.proposals[0].conversation)
    assert (till.paid, said, attached["role"]) == ([(50, "c2")], {"role": "user", "text": "My strap broke."}, "tool")
    assert len(str(conversation)) < 2000
