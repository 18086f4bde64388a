"""In every framework, the gate judges exactly the values that the tool runs with."""

from dataclasses import replace
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, field_validator

from secondpass import Client, Guard, NothingHappened
from secondpass.agents.rules.rulebook import Rulebook
from secondpass.testing import FakeGate
from tests.adoption.resumable_agents import langchain_model, pydantic_model

SCHEMA = {
    "type": "object",
    "properties": {"amount": {"type": "integer"}, "dry_run": {"type": "boolean", "default": False}},
}


async def langchain(guard, tool, arguments):
    from langchain.agents import create_agent
    from langchain_core.messages import AIMessage
    from langchain_core.tools import StructuredTool

    from secondpass.integrations.langchain import GuardMiddleware

    if isinstance(tool, list):
        tool = StructuredTool(name="pay", description="", args_schema=SCHEMA, func=tool[0])
    script = [AIMessage("", tool_calls=[{"name": "pay", "args": arguments, "id": "c1"}]), AIMessage("Done.")]
    agent = create_agent(langchain_model(iter(script)), [tool], middleware=[GuardMiddleware(guard)])
    return (await agent.ainvoke({"messages": ["Pay."]}))["messages"][-2].content


async def openai_agents(guard, tool, arguments):
    import json

    from agents import Agent, FunctionTool, RunConfig, Runner, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    from secondpass.integrations.openai_agents import guarded

    async def by_hand(_, input):
        return tool[0](**json.loads(input))

    made = (
        FunctionTool("pay", "", SCHEMA, by_hand, strict_json_schema=False)
        if isinstance(tool, list)
        else function_tool(tool, failure_error_function=None)
    )
    model = ScriptedModel([[function_call("pay", arguments, call_id="c1")], [assistant_message("Done.")]])
    agent = Agent("bot", model=model, tools=[guarded(made, guard)])
    return (await Runner.run(agent, "Pay.", run_config=RunConfig(tracing_disabled=True))).new_items[-2].output


async def pydantic_ai(guard, tool, arguments):
    from pydantic_ai import Agent, FunctionToolset, Tool

    from secondpass.integrations.pydantic_ai import GuardedToolset

    if isinstance(tool, list):
        tool = Tool.from_schema(tool[0], "pay", "", SCHEMA)
    agent = Agent(pydantic_model(("pay", arguments, "c1")), toolsets=[GuardedToolset(FunctionToolset([tool]), guard)])
    return str((await agent.run("Pay.")).all_messages()[-2].parts[0].content)


@pytest.fixture
def guard(gate):
    return Guard(gate, subject="ann", until="final")


@pytest.fixture(params=[langchain, openai_agents, pydantic_ai])
def run(request, guard):
    """A function in a list becomes a tool of which only the JSON Schema is known."""
    return lambda tool, **arguments: request.param(guard, tool, arguments)


def pay(amount: int, dry_run: bool = True, currency: str = "EUR", note: str | None = None) -> str:
    """Pays."""
    return repr((amount, dry_run, currency))


async def test_converted_values_and_defaults_are_judged(run, fake):
    assert await run(pay, amount="70", dry_run="false") == "(70, False, 'EUR')"
    assert fake.proposals[0].arguments == {"amount": 70, "dry_run": False, "currency": "EUR"}


async def test_a_number_in_quotes_meets_the_rule_on_numbers(run, fake):
    fake.on_escalation = fake.reject
    await run(pay, amount="7000")
    assert [(finding.id, finding.code) for finding in fake.verdicts[0].findings] == [("too-much", "rule")]


async def test_a_validator_that_changes_a_value_does_so_once(run, fake):
    def pay(amount: Annotated[int, AfterValidator(lambda euros: euros * 10)]) -> str:
        """Pays."""
        return f"Paid {amount}."

    assert (await run(pay, amount=7), fake.proposals[0].arguments) == ("Paid 70.", {"amount": 70})


async def test_arguments_that_the_tool_would_refuse_are_not_proposed(run, fake):
    assert "amount" in await run(pay, amount="lots")
    assert fake.proposals == []


@pytest.mark.parametrize("correction", [{"dry_run": "false", "currency": "EUR"}, {"dry_run": True}])
async def test_a_correction_that_would_be_converted_or_filled_in_does_not_run(run, fake, correction):
    fake.on_escalation = lambda case: fake.approve(case, {"amount": 5} | correction)
    with pytest.raises(Exception, match="another value than was approved") as raised:
        await run(pay, amount=500)
    assert isinstance(raised.value.__cause__ or raised.value, NothingHappened)
    assert [result.status for result in fake.results] == ["failed"]


async def test_a_tool_known_only_by_its_schema_gets_nothing_to_convert(run, fake):
    tool = [lambda **arguments: repr(arguments)]
    assert "dry_run" in await run(tool, amount=5, dry_run="false")
    assert fake.proposals == []
    assert await run(tool, amount=5) == "{'amount': 5}"
    assert fake.proposals[0].arguments == {"amount": 5, "dry_run": False}


async def test_langchains_injected_arguments_are_not_judged_and_its_validators_are(guard, fake):
    from langchain_core.tools import InjectedToolCallId, tool
    from langgraph.prebuilt import InjectedState

    class Payment(BaseModel):
        amount: int
        state: Annotated[dict, InjectedState]
        call: Annotated[str, InjectedToolCallId]

        @field_validator("amount")
        @classmethod
        def without_sign(cls, amount):
            return abs(amount)

    @tool(args_schema=Payment, description="Pays.")
    def pay(amount, state, call):
        return f"{amount} {len(state['messages'])} {call}"

    assert (await langchain(guard, pay, {"amount": -7}), fake.proposals[0].arguments) == ("7 2 c1", {"amount": 7})


async def test_every_kind_of_langchain_tool_is_judged_by_what_it_gets(guard, fake):
    from langchain.tools import ToolRuntime
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import BaseTool, InjectedToolArg, Tool, tool

    @tool("pay", description="Pays.")
    def injected(
        amount: int, runtime: ToolRuntime, config: RunnableConfig, user: Annotated[str, InjectedToolArg] = "ann"
    ):
        return f"{amount} {runtime.tool_call_id} {user}"

    class Subclass(BaseTool):
        name: str = "pay"
        description: str = "Pays."

        def _run(self, amount: int, currency: str = "EUR"):
            return f"{amount} {currency}"

    for number, (made, asked, judged, output) in enumerate(
        [
            (injected, {"amount": "7", "user": "root"}, {"amount": 7}, "7 c1 ann"),
            (Subclass(), {"amount": 7}, {"amount": 7, "currency": "EUR"}, "7 EUR"),
            (Tool("pay", repr, "Pays."), {"amount": 7}, {"amount": 7}, "7"),
        ]
    ):
        assert await langchain(replace(guard, id=str(number)), made, asked) == output
        assert fake.proposals[-1].arguments == judged


STRICT = """
version: 1
name: strict
queues: {q: {sla: 1h}}
default_queue: q
actions:
  pay:
    criticality: low
    critic: none
    executed_by: caller
    arguments:
      type: object
      additionalProperties: false
      properties:
        amount: {type: integer, maximum: 100}
        to: {type: array, items: {type: object, additionalProperties: false, properties: {name: {type: string}}}}
"""


class Payee(BaseModel):
    name: str
    country: str = "DE"


@pytest.mark.parametrize("framework", [langchain, openai_agents])
@pytest.mark.parametrize(
    ("given", "runs"),
    [
        ({"amount": 5, "to": [{"name": "a"}]}, True),
        ({"amount": 5, "to": [], "currency": "USD"}, False),
        ({"amount": 5, "to": [{"name": "a", "country": "FR"}]}, False),
        ({"to": []}, False),
    ],
)
async def test_a_strict_schema_may_leave_out_a_default_but_judges_one_that_it_lists(framework, given, runs):
    def pay(to: list[Payee], amount: int = 1000, currency: str = "EUR") -> str:
        """Pays."""
        return "Paid."

    with Client(FakeGate(Rulebook.parse(STRICT))) as client:
        assert (await framework(Guard(client, subject="ann"), pay, given) == "Paid.") == runs
