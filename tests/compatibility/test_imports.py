"""What importing secondpass does to a user's process, and what their type checker makes of it."""

import json
import re
import subprocess
import sys
from importlib import import_module

import pytest

from tests.compatibility.surface import MODULES, PIN, surface
from tests.support.data import ROOT
from tests.support.processes import free_port

AGENT = """
import json, sys
import aiokafka, aiokafka.admin

def members():
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "aiokafka"]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    ours = [each for each in classes if each.__module__.startswith("aiokafka")]
    return {(owner, name): value for owner in modules + ours for name, value in vars(owner).items() if callable(value)}

before = members()
from secondpass import Client, Guard, Proposal

try:
    with Client(f"127.0.0.1:{sys.argv[1]}"):
        pass
except aiokafka.errors.KafkaError:
    after = members()
    changed = [f"{owner.__name__}.{name}" for (owner, name), value in before.items() if after[owner, name] is not value]
    print(json.dumps([len(before), changed, list(sys.modules)]))
"""
HEAVY = ("faust", "mode", "cel_expr_python", "aiohttp", "typer", "rich", "ruamel")
HEAVY += tuple(f"secondpass.{name}" for name in ("ops", "agents.engine", "agents.rules", "agents.critic"))
MISUSE = """
from secondpass import Client, Guard, Misspelt
from secondpass.ops.testing import FakeGate
from secondpass.streams.cluster import Cluster

@Guard(Client(Cluster()), subject="ann")
def pay(amount: int) -> str:
    return "Paid."

pay("seven")
Client(FakeGate(7)).propose({}).outcom
"""


def test_an_agent_loads_only_the_client_and_its_aiokafka_is_left_as_it_was(tmp_path):
    command = [sys.executable, "-P", "-c", AGENT, str(free_port())]
    watched, changed, modules = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=120))
    assert (watched > 500, changed) == (True, [])
    assert [name for name in modules if any(name == each or name.startswith(f"{each}.") for each in HEAVY)] == []


def public_names():
    """Each public name, as module and name. The pins hold every path of the first release."""
    pinned = {line.partition("(")[0] for line in {*PIN.read_text().splitlines(), *surface()}}
    return sorted(
        {
            (module, name)
            for module, _, name in (each.rpartition(".") for each in pinned)
            if module in MODULES and name.isidentifier() and name != "secondpass"
        }
    )


def test_every_old_path_is_pinned_and_imports():
    old = {path.parent.name.replace("_", ".", 1) for path in ROOT.glob("compat/*/__init__.py")}
    assert len(old) >= 12
    for module in old:
        import_module(f"secondpass.{module}")
    for module, name in public_names():
        assert hasattr(import_module(f"secondpass.{module}".rstrip(".")), name)


@pytest.mark.timeout(600)
def test_old_and_new_paths_are_typed(tmp_path):
    lines = [
        f"from {f'secondpass.{module}'.rstrip('.')} import {name} as name{n}; reveal_type(name{n})"
        for n, (module, name) in enumerate(public_names())
    ]
    (tmp_path / "names.py").write_text("\n".join(lines))
    (tmp_path / "misuse.py").write_text(MISUSE)
    # From the project's root it shares the project's cache, so mypy has little to do once CI has run it.
    command = [sys.executable, "-P", "-m", "mypy", tmp_path / "names.py", tmp_path / "misuse.py"]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    output = re.findall(r"\b(?:names|misuse)\.py:.*", printed)
    revealed = [line for line in output if "Revealed type" in line]
    assert (len(revealed), [line for line in revealed if line.endswith('"Any"')]) == (len(lines), [])
    errors = [(line.partition(":")[0], line.rpartition("[")[2]) for line in output if ": error:" in line]
    assert sorted(errors) == [
        ("misuse.py", code) for code in ("arg-type]", "arg-type]", "attr-defined]", "attr-defined]")
    ]
