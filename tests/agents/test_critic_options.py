import os
import shlex
import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from secondpass.agents.critic import CriticSettings, Prices
from secondpass.ops.commands.critic_options import critic_options
from secondpass.ops.commands.groups import with_options

LOCAL = "--critic-url http://localhost:1/v1"


@pytest.fixture(autouse=True)
def no_inherited_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("SECONDPASS_", "OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


def parse(flags="", **env):
    app = typer.Typer()

    @app.command()
    @with_options(critic=critic_options)
    def command(critic: CriticSettings, file: str, loud: bool = False):
        assert (file, loud) == ("a.jsonl", True)
        return critic

    arguments = ["a.jsonl", "--loud", *shlex.split(flags)]
    return CliRunner().invoke(app, arguments, env=env, standalone_mode=False, catch_exceptions=False).return_value


def test_without_flags_there_is_no_model():
    assert parse() == CriticSettings()


def test_flags_and_variables_make_one_settings():
    flags = "--critic-price 3,0.3,15 --critic-param temperature=0 --critic-param reasoning_effort=low"
    settings = parse(flags, SECONDPASS_CRITIC_URL="https://api.anthropic.com", SECONDPASS_CRITIC_MODEL="m")
    assert (settings.standard.api, settings.standard.prices) == ("anthropic", Prices(input=3, cached=0.3, output=15))
    assert settings.standard.params == {"temperature": 0, "reasoning_effort": "low"}


@pytest.mark.parametrize(("text", "millis"), [("10s", 10_000), ("500ms", 500), ("2.5", 2500), ("1m", 60_000)])
def test_a_timeout_takes_a_unit_or_bare_seconds(text, millis):
    assert parse(f"--critic-timeout {text}").timeout == millis


def test_a_key_is_shared_only_with_the_same_origin():
    settings = parse(f"{LOCAL} --premium-model large --fallback-url http://localhost:2/v1", SECONDPASS_CRITIC_KEY="k\n")
    assert (settings.premium.url, settings.premium.key) == (settings.standard.url, "k")
    assert settings.fallback.key is None


def test_a_providers_variable_goes_only_to_that_provider():
    flags = f"{LOCAL} --premium-url https://api.openai.com/v1 --premium-model m"
    settings = parse(flags, OPENAI_API_KEY="theirs")
    assert (settings.standard.key, settings.premium.key) == (None, "theirs")
    assert parse(flags, OPENAI_API_KEY="theirs", SECONDPASS_PREMIUM_KEY="ours").premium.key == "ours"
    assert parse(LOCAL, OPENAI_API_KEY="theirs", OPENAI_BASE_URL="http://localhost:1/v1").standard.key == "theirs"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--critic-model m", "needs a base URL"),
        ("--critic-url localhost:11434", "must start with http"),
        ("--critic-url https://api.openai.com/v1", "name of a model"),
        ("--fallback-url http://localhost:1", "take over from"),
        ("--critic-timeout 0", "above zero"),
        ("--critic-timeout nan", "above zero"),
        ("--critic-concurrency 0", "at least 1"),
        (f"{LOCAL} --critic-api gemini", "neither"),
        (f"{LOCAL} --critic-price 3", "INPUT,OUTPUT"),
        (f"{LOCAL} --critic-price 3,nan", "INPUT,OUTPUT"),
        (f"{LOCAL} --critic-param temperature", "KEY=VALUE"),
        (f"{LOCAL} --critic-param stream=true", "sets stream itself"),
    ],
)
def test_a_bad_flag_is_explained(flags, message):
    with pytest.raises(typer.BadParameter, match=message):
        parse(flags)


def test_the_options_do_not_import_aiohttp():
    code = "import sys, secondpass.ops.commands.critic_options; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
