"""The public interface, one promise a line. `SECONDPASS_TEST_PIN=1 pytest tests/compatibility` pins new ones."""

import inspect
from importlib import import_module
from pathlib import Path

import typer.main
from pydantic import BaseModel

from secondpass.ops.cli import app
from secondpass.ops.specs.documents import documents
from secondpass.schemas.verdict import Reason

PIN = Path(__file__).with_name("surface.txt")
MODULES = [
    "",
    "testing",
    *(f"integrations.{name}" for name in ("langchain", "mcp", "openai_agents", "pydantic_ai")),
    "agents.core",
    "agents.critic",
    "agents.local",
    "agents.rulebook",
    "streams.cases",
    "streams.client",
    "streams.cluster",
    "streams.desk",
    "streams.executor",
    "streams.experience",
    "streams.security",
    "streams.topics",
    "ops.adapters.langchain",
    "ops.adapters.mcp",
    "ops.adapters.openai_agents",
    "ops.adapters.pydantic_ai",
    "ops.canned",
    "ops.local",
    "ops.testing",
]


def _callable(name, function):
    yield name
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name not in ("self", "cls"):
            yield f"{name}({parameter.name}{'' if parameter.kind is parameter.KEYWORD_ONLY else f' at {index}'})"


def _module(name):
    module = import_module(f"secondpass.{name}".rstrip("."))
    own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    for key in getattr(module, "__all__", own):
        value = getattr(module, key)
        if key.startswith("_"):
            continue
        if inspect.isfunction(value):
            yield from _callable(f"{name}.{key}", value)
        elif inspect.isclass(value):
            yield f"{name}.{key}"
            for member, method in inspect.getmembers(value, inspect.isroutine):
                ours = (getattr(method, "__module__", None) or "").startswith("secondpass")
                if ours and (member == "__init__" or not member.startswith("_")) and not issubclass(value, BaseModel):
                    yield from _callable(f"{name}.{key}.{member}", method)


def _command(name, command):
    yield name
    yield from (f"{name} {flag}" for parameter in command.params for flag in parameter.opts)
    for key, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {key}", inner)


def _fields():
    for document in documents().values():
        for schema in (document, *document.get("$defs", {}).values()):
            yield from (f"field {schema['title']}.{key}" for key in schema.get("properties", ()))


def surface():
    names = {line for module in MODULES for line in _module(module)}
    return names | {*_command("secondpass", typer.main.get_command(app)), *_fields(), *(f"reason {r}" for r in Reason)}
