"""What `--help` promises: every command is listed under its users, with a short summary and a true example."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from secondpass.ops import commands
from secondpass.ops.commands.app import GROUPS, app

CLI = get_command(app)


def walk(group, path=()):
    for name, command in group.commands.items():
        yield (*path, name), command
        if hasattr(command, "commands"):
            yield from walk(command, (*path, name))


COMMANDS = {" ".join(path): command for path, command in walk(CLI) if not command.hidden}
LEAVES = {name: command for name, command in COMMANDS.items() if not hasattr(command, "commands")}


def fault_in_example(name, command, help):
    """The example must run this command, with flags that it has."""
    last = help.strip().split("\n\n")[-1]
    found = re.search(rf"secondpass {name}\b(.*)", " ".join(last.split()))
    if not last.startswith("Example: ") or not found:
        return f"its help does not end with `Example: secondpass {name} ...`"
    flags = {flag for parameter in command.params for flag in (*parameter.opts, *parameter.secondary_opts)}
    for word in shlex.split(found[1]):
        if word in ("--", "|", "&&"):
            break
        if re.match(r"--?[a-z]", word) and word.partition("=")[0] not in flags:
            return f"it has no flag {word}"
    return None


def test_every_command_ends_its_help_with_an_example_whose_flags_exist():
    faults = {name: fault_in_example(name, command, command.help) for name, command in LEAVES.items()}
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize(
    "help", ["Check.", "Check.\n\nExample: secondpass lint p.yaml", "Check.\n\nExample: secondpass check --nope x"]
)
def test_a_missing_or_wrong_example_would_be_noticed(help):
    assert fault_in_example("check", LEAVES["check"], help)


def test_every_summary_is_one_line():
    summaries = {name: command.help.split("\n\n")[0] for name, command in COMMANDS.items()}
    assert {name: text for name, text in summaries.items() if "\n" in text or len(text) > 100} == {}


def test_help_lists_each_command_under_those_who_use_it():
    shown = CliRunner().invoke(app, ["--help"], env={"COLUMNS": "120"}).output
    titles_and_names = re.findall(r"^\W+ (For [a-z ]+[a-z]|Getting started) |^\W ([a-z][a-z-]+) ", shown, re.M)
    listed = [title or name for title, name in titles_and_names]
    assert listed == [word for title, names in GROUPS.items() for word in (title, *names)]


def test_no_command_is_left_out_of_the_groups():
    modules = (path for path in Path(commands.__file__).parent.glob("*.py") if not path.stem.endswith("_options"))
    defined = {
        path.stem for path in modules if re.search(rf"^(def {path.stem}\(|{path.stem} = typer)", path.read_text(), re.M)
    }
    assert defined - {"app"} - {name.replace("-", "_") for name in CLI.commands} == set()


def test_a_misspelt_command_gets_a_suggestion():
    assert "Did you mean 'doctor'?" in CliRunner().invoke(app, ["docter"], env={"COLUMNS": "120"}).output


def test_running_one_command_loads_no_other():
    script = (
        "import atexit, sys; from secondpass.ops.cli import main;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); main()"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script, "schemas", "--help"], capture_output=True, text=True)
    ours = {name.rpartition(".")[2] for name in done.stderr.split() if name.startswith("secondpass.ops.commands.")}
    assert (done.returncode, ours) == (0, {"app", "schemas"})
