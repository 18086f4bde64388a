"""Secrets come from the environment or from files, never from flags, which every process on the host can read."""

import os
from pathlib import Path


def read_secret(path: Path) -> str:
    """Without the byte-order mark and the last line break that editors and `echo` add."""
    raw = path.read_bytes()
    try:
        text = raw.decode("utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    if not text.strip():
        raise ValueError(f"{path} is empty")
    return text


def secret(variable: str) -> str | None:
    """The variable's value, or the content of the file that `<variable>_FILE` names."""
    value, path = os.environ.get(variable), os.environ.get(f"{variable}_FILE")
    if value and path:
        raise ValueError(f"set either {variable} or {variable}_FILE, not both")
    return read_secret(Path(path)) if path else value or None
