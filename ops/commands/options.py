"""What any command's options are made of."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, help: str, *flags: str, of: str = "", panel: str | None = None, **more: Any) -> Any:
    """The flag `--some-name`, with the variable SECONDPASS_SOME_NAME, or SECONDPASS_SERVE_SOME_NAME `of` serve."""
    variable = "_".join(filter(None, ("secondpass", of, name))).upper().replace("-", "_")
    return typer.Option(f"--{name}", *flags, envvar=variable, help=help, rich_help_panel=panel, **more)


def audit_key() -> bytes | None:
    """It has no flag, which other users of the machine could read."""
    return os.fsencode(os.environ.get("SECONDPASS_AUDIT_KEY", "")) or None


def seconds(duration: str, flag: str) -> float:
    from secondpass.schemas.policy import parse_duration

    try:
        return parse_duration(duration) / 1000
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=flag) from None


def address(text: str, flag: str) -> tuple[str, int]:
    """HOST:PORT, or a PORT on loopback."""
    host, _, port = text.rpartition(":")
    if not (port.isdecimal() and len(port) <= 5 and int(port) < 65_536):
        raise typer.BadParameter(f"{text!r} is neither HOST:PORT nor PORT", param_hint=flag)
    return host.strip("[]") or "127.0.0.1", int(port)


AsJson = Annotated[bool, option("json", "Print JSON, one object a line.")]
PolicyFile = Annotated[Path, option("policy", "The policy's YAML file.")]
