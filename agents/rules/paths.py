"""Paths and hosts in one spelling, so that a rule compares what they mean. Text only: no file system, no DNS."""

import posixpath
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address
from urllib.parse import urlsplit

_LONGEST_NAME = 255
_WILDCARD = re.compile(r"[*?\[]")


class Unknowable(ValueError):
    """The answer depends on more than the text. In a rule this is a `rule_error`, which stops the action."""

    def __init__(self, what: str) -> None:
        super().__init__(f"unknown: {what}")
        self.what = what


def normal_path(path: str, cwd: str, home: str) -> str:
    """Absolute, with no `.`, `..`, `~` or doubled slash."""
    if "\0" in path or "\N{SYMBOL FOR NULL}" in path:
        raise Unknowable("a path holds a NUL character")
    if re.match(r"[A-Za-z]:[\\/]|\\\\", path):
        raise Unknowable(f"{path!r:.60} is a Windows path")
    if path == "~" or path.startswith("~/"):
        path = _absolute(home, "the home folder") + path[1:]
    elif path.startswith("~"):
        raise Unknowable(f"where {path!r:.60} is")
    elif not path.startswith("/"):
        path = f"{_absolute(cwd, 'the working directory')}/{path}"
    return posixpath.normpath("/" + path.lstrip("/"))


def _absolute(folder: str, name: str) -> str:
    if not folder.startswith("/"):
        raise Unknowable(f"{name} is {folder!r:.60}, which is not an absolute path")
    return folder


def _segments(path: str) -> list[str]:
    return [part for part in normal_path(_absolute(path, "a path to compare"), "", "").split("/") if part]


def path_within(path: str, folders: Sequence[str]) -> bool:
    """Whether the path is certainly one of the folders, or inside one. For what is allowed."""
    parts = _segments(path)
    return any(parts[: len(folder)] == folder for folder in map(_segments, folders))


def path_matches(path: str, patterns: Sequence[str]) -> bool:
    """Whether the path, or a folder above it, may be what a pattern names. For what is forbidden.

    As in .gitignore, a pattern with no leading slash fits at any depth. Case is ignored, as some file systems do.
    """
    parts = _segments(path.casefold())
    for pattern in patterns:
        wanted = pattern.casefold().strip("/").split("/")
        starts = range(len(parts) - len(wanted) + 1)
        for start in starts[:1] if pattern.startswith("/") else starts:
            if all(map(_may_be, parts[start : start + len(wanted)], wanted)):
                return True
    return False


def _may_be(name: str, pattern: str) -> bool:
    if name == pattern or (_WILDCARD.search(pattern) and fnmatchcase(name, pattern)):
        return True
    # The name may be a wildcard itself, as in `.e*`. A bare `*` says no more than naming the folder does, and the
    # shell lets no wildcard stand for a leading dot.
    if len(name) > _LONGEST_NAME or not _WILDCARD.search(name) or not name.strip("*"):
        return False
    if pattern.startswith(".") and not name.startswith("."):
        return False
    examples = [pattern.replace("*", "")]
    if "." in name.strip("."):  # `server.p?m` may be `*.pem`.
        examples.append(pattern.replace("*", name.rpartition(".")[0]))
    return any(fnmatchcase(example, name.replace("[^", "[!")) for example in examples)


def url_host(url: str) -> str:
    """In lower case and ASCII, with no user, port or final dot, and an IP address in its usual form."""
    authority = re.match(r"[A-Za-z][A-Za-z0-9+.-]*://([^/?#]+)", url)
    # Browsers and libraries disagree on where the host ends in such URLs.
    if not authority or re.search(r"[\\\s\x00-\x1f]|@.*@|%[^@]*$", authority[1]):
        raise Unknowable(f"which host {url!r:.80} names")
    try:
        host = urlsplit(authority[0]).hostname or ""
        if ":" in host:
            address = IPv6Address(host)
            return str(address.ipv4_mapped or address)
        if re.search("[\N{LATIN SMALL LETTER SHARP S}\N{GREEK SMALL LETTER FINAL SIGMA}\u200c\u200d]", host):
            raise ValueError("the two versions of IDNA read it differently")
        host = host.encode("idna").decode().removesuffix(".")
        if not re.fullmatch(r"[a-z0-9_.-]+", host):
            raise ValueError("not a host name")
        return _ipv4(host) if re.search(r"(^|\.)(\d+|0x[0-9a-f]*)$", host) else host
    except ValueError:
        raise Unknowable(f"which host {url!r:.80} names") from None


def _ipv4(host: str) -> str:
    """Resolvers also take `2130706433`, `0x7f.1` and `0177.0.0.1`."""
    *leading, last = (int(part, 16 if part[:2] == "0x" else 8 if part[:1] == "0" else 10) for part in host.split("."))
    if len(leading) > 3 or not 0 <= last < 256 ** (4 - len(leading)):
        raise ValueError("not an address")
    return str(IPv4Address(bytes(leading) + last.to_bytes(4 - len(leading))))


def host_within(host: str, domains: Sequence[str]) -> bool:
    """Whether the host is one of the domains, or under one."""
    return any(f".{host.lower()}".endswith(f".{domain.lower()}") for domain in domains)
