"""Each framework's own way to suspend a run while a reviewer decides."""

import asyncio
import shutil
import sys
from itertools import count

import pytest
from langgraph.types import interrupt
from pydantic_ai import ApprovalRequired, RunContext

from secondpass import Client, Guard
from tests.adoption import resumable_agents
from tests.adoption.resumable_agents import langgraph, langgraph_blocking, openai_agents, paid, payer, pydantic_ai
from tests.adoption.shop import approve, pause, unique
from tests.support.processes import Process

FRAMEWORKS = [langgraph, langgraph_blocking, openai_agents, pydantic_ai]
CORRECTED = 'Paid.\nA person corrected the arguments to {"amount":50}.'


@pytest.fixture
def guard(gate):
    turns = count()
    return Guard(gate, subject="ann", facts=lambda _: {"turn": next(turns)})


@pytest.mark.parametrize("framework", [langgraph, openai_agents, pydantic_ai])
async def test_an_edited_approval_runs_once_after_the_agents_process_was_killed(framework, live, tmp_path):
    subject, first, twin = unique(), tmp_path / "first", tmp_path / "twin"
    first.mkdir()
    command = [sys.executable, "-P", resumable_agents.__file__, framework.__name__, live.brokers, live.topics.prefix]
    with Process([*command, subject], cwd=first) as agent:
        agent.wait_for_line("^told: null")
        agent.kill()
    shutil.copytree(first, twin)
    with Client(live) as client, Client(live) as other:
        await approve(live, client.collect(subject, "c1"), arguments={"amount": 50})
        told = await asyncio.gather(
            *(
                framework(Guard(each, subject=subject, facts={"turn": "later"}, timeout=120), payer(tmp_path), folder)
                for each, folder in [(client, first), (other, twin)]
            )
        )
    assert (paid(first), paid(tmp_path)) == ([], [50])
    assert (told.count(CORRECTED), sum("not run again" in str(text) for text in told)) == (1, 1), told


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_resuming_is_no_approval(framework, guard, fake, tmp_path):
    assert [await framework(guard, payer(tmp_path), tmp_path) for _ in range(3)] == [None] * 3
    fake.reject(fake.verdicts[0], "Wrong customer.")
    assert "Wrong customer." in await framework(guard, payer(tmp_path), tmp_path)
    assert paid(tmp_path) == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_call_that_needs_no_reviewer_runs_without_suspending(framework, guard, tmp_path, monkeypatch):
    monkeypatch.setitem(resumable_agents.CALL[1], "amount", 5)
    assert (await framework(guard, payer(tmp_path), tmp_path), paid(tmp_path)) == ("Paid.", [5])


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_gate_that_does_not_answer_suspends_the_run(framework, gate, guard, fake, tmp_path, monkeypatch):
    monkeypatch.setitem(resumable_agents.CALL[1], "amount", 5)
    fake.down = True
    assert await framework(Guard(gate, subject="ann", timeout=0.01), payer(tmp_path), tmp_path) is None
    fake.down = False
    assert (await framework(guard, payer(tmp_path), tmp_path), paid(tmp_path)) == ("Paid.", [5])


@pytest.mark.parametrize("framework", [langgraph, langgraph_blocking])
async def test_a_tools_own_interrupt_resumes_with_its_own_answer(framework, guard, fake, tmp_path):
    def pay(amount: int) -> str:
        """Pays the customer."""
        return f"{interrupt('Which account?')}: {payer(tmp_path)(amount)}"

    assert [await framework(guard, pay, tmp_path, "wake up") for _ in range(2)] == [None] * 2
    fake.approve(fake.verdicts[0], {"amount": 50})
    assert await framework(guard, pay, tmp_path, "wake up") is None
    assert await framework(guard, pay, tmp_path, "savings") == f"savings: {CORRECTED}"
    assert (paid(tmp_path), [result.status for result in fake.results]) == ([50], ["succeeded"])


async def test_a_tools_own_approval_required_is_asked_and_resumes(guard, fake, tmp_path):
    def pay(context: RunContext, amount: int) -> str:
        if not context.tool_call_approved:
            raise ApprovalRequired
        return payer(tmp_path)(amount)

    assert await pydantic_ai(guard, pay, tmp_path) is None
    fake.approve(fake.verdicts[0], {"amount": 50})
    assert await pydantic_ai(guard, pay, tmp_path) is None
    assert await pydantic_ai(guard, pay, tmp_path) == CORRECTED
    assert (paid(tmp_path), [result.status for result in fake.results]) == ([50], ["succeeded"])


async def test_a_tools_own_needs_approval_is_still_asked(guard, fake, tmp_path):
    def turn(**options):
        return openai_agents(guard, payer(tmp_path), tmp_path, needs_approval=True, **options)

    assert await turn() is None
    fake.approve(fake.verdicts[0], {"amount": 50})
    assert await turn() is None
    assert (await turn(approve=True), paid(tmp_path)) == (CORRECTED, [50])


async def test_approving_in_the_sdk_does_not_stand_for_the_gate(guard, tmp_path):
    assert await openai_agents(guard, payer(tmp_path), tmp_path) is None
    assert "waiting for a person" in await openai_agents(guard, payer(tmp_path), tmp_path, approve=True)
    assert paid(tmp_path) == []


@pytest.mark.parametrize("graph", ["agent", "one node"])
@pytest.mark.parametrize(("concurrency", "blocking"), [(None, True), (None, False), (1, True), (1, False)])
def test_parallel_calls_in_a_graph_each_run_once(graph, concurrency, blocking, guard, fake, tmp_path):
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from secondpass.integrations.langchain import GuardMiddleware

    middleware, tools = GuardMiddleware(guard, suspend=True), [payer(tmp_path)]
    says = AIMessage("", tool_calls=[{"name": "pay", "args": {"amount": n}, "id": f"c{n}"} for n in (5, 500, 600)])
    if graph == "agent":
        model = resumable_agents.langchain_model(iter([says, AIMessage("Done.")]))
        agent = create_agent(model, tools, middleware=[middleware], checkpointer=InMemorySaver())
    else:
        builder = StateGraph(MessagesState).add_node("model", lambda _: {"messages": [says]}).add_edge(START, "model")
        builder.add_node(
            "tools",
            ToolNode(tools, wrap_tool_call=middleware.wrap_tool_call, awrap_tool_call=middleware.awrap_tool_call),
        ).add_edge("model", "tools")
        agent = builder.compile(checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}, "max_concurrency": concurrency}
    invoke = agent.invoke if blocking else lambda *arguments: asyncio.run(agent.ainvoke(*arguments))
    run = invoke({"messages": ["Pay."]}, thread)
    for _ in range(9):
        if not (interrupts := run.get("__interrupt__")):
            break
        waiting = interrupts[0].value["secondpass"]
        verdicts = [verdict for verdict in fake.verdicts if verdict.id == waiting["id"]]  # `collect` would take it.
        if not any(verdict.final for verdict in verdicts):
            fake.approve(verdicts[0])
        run = invoke(Command(resume={each.id: True for each in interrupts}), thread)
    assert (run.get("__interrupt__"), sorted(paid(tmp_path))) == (None, [5, 500, 600])


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_an_approval_waits_out_a_pause(framework, gate, guard, fake, tmp_path):
    assert await framework(guard, payer(tmp_path), tmp_path) is None
    fake.approve(fake.verdicts[0], {"amount": 50})
    pause(gate, fake, "pause")
    assert await framework(guard, payer(tmp_path), tmp_path) is None
    pause(gate, fake, "resume")
    assert (await framework(guard, payer(tmp_path), tmp_path), paid(tmp_path)) == (CORRECTED, [50])
