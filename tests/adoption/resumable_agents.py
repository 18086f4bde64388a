"""An agent in each framework that suspends for the gate and keeps its state in a folder.

Each takes one turn: it starts the run, or resumes it if the folder holds one. It returns None while the run is
suspended, and else what the model was told. As a program, it takes a turn and then waits to be killed.
"""

import asyncio
import json
import sys
import threading
from pathlib import Path

from secondpass import Client, Guard

CALL = "pay", {"amount": 500}


def langchain_model(script):
    from langchain_core.language_models import GenericFakeChatModel

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

    return Scripted(messages=script)


def pydantic_model(*calls):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    parts = iter([*(ToolCallPart(*call) for call in calls), TextPart("Done.")])
    return FunctionModel(lambda *_: ModelResponse([next(parts)]))


def _langgraph_turn(guard, pay, checkpointer, resuming, answer):
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessage
    from langgraph.types import Command

    from secondpass.integrations.langchain import GuardMiddleware

    says = AIMessage("Done.") if resuming else AIMessage("", tool_calls=[{"name": "pay", "args": CALL[1], "id": "c1"}])
    model, middleware = langchain_model(iter([says, AIMessage("Done.")])), GuardMiddleware(guard, suspend=True)
    agent = create_agent(model, [pay], middleware=[middleware], checkpointer=checkpointer)
    input = Command(resume=answer) if resuming else {"messages": ["Pay me."]}
    return agent, input, {"configurable": {"thread_id": "t"}}


def _langgraph_outcome(run):
    return None if run.get("__interrupt__") else run["messages"][-2].content


async def langgraph(guard, pay, folder, answer=True):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    resuming = (folder / "state").exists()
    async with AsyncSqliteSaver.from_conn_string(str(folder / "state")) as checkpointer:
        agent, *arguments = _langgraph_turn(guard, pay, checkpointer, resuming, answer)
        return _langgraph_outcome(await agent.ainvoke(*arguments))


async def langgraph_blocking(guard, pay, folder, answer=True):
    from langgraph.checkpoint.sqlite import SqliteSaver

    resuming = (folder / "state").exists()
    with SqliteSaver.from_conn_string(str(folder / "state")) as checkpointer:
        agent, *arguments = _langgraph_turn(guard, pay, checkpointer, resuming, answer)
        return _langgraph_outcome(agent.invoke(*arguments))


async def openai_agents(guard, pay, folder, approve=False, **options):
    from agents import Agent, RunConfig, Runner, RunState, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from secondpass.integrations.openai_agents import WholeConversation, approve_decided, guarded

    saved = folder / "state"
    model = ScriptedModel([[function_call(*CALL, call_id="c1")], [assistant_message("Done.")]][saved.exists() :])
    tool = guarded(function_tool(pay, **options), guard, suspend=True)
    agent = Agent("bot", model=model, tools=[tool], hooks=WholeConversation())
    input = await RunState.from_string(agent, saved.read_text()) if saved.exists() else "Pay me."
    if saved.exists():
        await approve_decided(input)
    for item in input.get_interruptions() if approve else ():
        input.approve(item)
    run = await Runner.run(agent, input, run_config=RunConfig(tracing_disabled=True))
    saved.write_text(run.to_state().to_string())
    return None if run.interruptions else run.new_items[-2].output


async def pydantic_ai(guard, pay, folder):
    from pydantic import TypeAdapter
    from pydantic_ai import Agent, DeferredToolRequests, FunctionToolset, ModelMessage

    from secondpass.integrations.pydantic_ai import GuardedToolset

    saved, state = folder / "state", TypeAdapter(tuple[list[ModelMessage], DeferredToolRequests])
    model = pydantic_model() if saved.exists() else pydantic_model((*CALL, "c1"))
    tools = GuardedToolset(FunctionToolset([pay]), guard, suspend=True)
    agent = Agent(model, toolsets=[tools], output_type=[str, DeferredToolRequests])
    if saved.exists():
        messages, requests = state.validate_json(saved.read_bytes())
        results = requests.build_results(approve_all=True, metadata=requests.metadata)
        run = await agent.run(message_history=messages, deferred_tool_results=results)
    else:
        run = await agent.run("Pay me.")
    if isinstance(run.output, DeferredToolRequests):
        saved.write_bytes(state.dump_json((run.all_messages(), run.output)))
        return None
    return run.all_messages()[-2].parts[0].content


def payer(folder):
    def pay(amount: int) -> str:
        """Pays the customer."""
        with (folder / "paid").open("a") as paid:
            print(amount, file=paid)
        return "Paid."

    return pay


def paid(folder):
    return [int(line) for line in (folder / "paid").read_text().split()] if (folder / "paid").exists() else []


if __name__ == "__main__":
    framework, brokers, prefix, subject = sys.argv[1:]
    guard = Guard(Client(brokers, prefix=prefix), subject=subject, facts={"turn": "first"}, timeout=120)
    print("told:", json.dumps(asyncio.run(globals()[framework](guard, payer(Path.cwd()), Path.cwd()))))
    threading.Event().wait()
