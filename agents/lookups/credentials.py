"""How the gate and an HTTP service prove who they are. All of it comes from the environment."""

import os
import re
import ssl
from base64 import b64encode
from dataclasses import dataclass
from typing import Self

from secondpass.agents.lookups.source import ServiceError, variable
from secondpass.schemas.secrets import secret

_SHORTEST_SOUGHT = 12
"""A shorter password could stand in an answer by chance."""


@dataclass(frozen=True, repr=False)
class Credentials:
    headers: dict[str, str]
    secrets: tuple[str, ...] = ()

    @classmethod
    def read(cls, service: str) -> Self:
        token, password = (_secret(service, setting) for setting in ("TOKEN", "PASSWORD"))
        user, header = (os.environ.get(variable(service, setting)) for setting in ("USER", "TOKEN_HEADER"))
        if bool(user) != bool(password) or (token and password):
            raise ServiceError(f"set either {variable(service, 'TOKEN')}, or {variable(service, 'USER')} and _PASSWORD")
        if header and not (token and re.fullmatch(r"[A-Za-z0-9_-]+", header)):
            raise ServiceError(f"{variable(service, 'TOKEN_HEADER')} is a header's name, and needs _TOKEN beside it")
        if password:
            basic = b64encode(f"{user}:{password}".encode()).decode()
            return cls({"Authorization": f"Basic {basic}"}, (password, basic))
        if not token:
            return cls({})
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise ServiceError(f"{variable(service, 'TOKEN')} holds a character that HTTP does not allow")
        return cls({header: token} if header else {"Authorization": f"Bearer {token}"}, (token,))

    def appear_in(self, body: bytes) -> bool:
        return any(text.encode() in body for text in self.secrets if len(text) >= _SHORTEST_SOUGHT)


def tls_context(service: str, *, https: bool) -> ssl.SSLContext | None:
    """None if the system's authorities will do, and no client certificate is set."""
    names = [variable(service, setting) for setting in ("CA_FILE", "CERT_FILE", "KEY_FILE")]
    ca, certificate, key = (os.environ.get(name) or None for name in names)
    if not (ca or certificate or key):
        return None
    if not https:
        raise ServiceError(f"the service {service} has TLS settings, but its URL does not start with https://")
    if key and not certificate:
        raise ServiceError(f"{names[2]} needs {names[1]} beside it")
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise ServiceError(f"{names[0]}: cannot read PEM certificates from {ca}: {error.strerror}") from None
    if certificate:
        try:
            # With no password at all, OpenSSL would wait for one on the terminal.
            context.load_cert_chain(certificate, key, _secret(service, "KEY_PASSWORD") or "")
        except OSError as error:
            raise ServiceError(
                f"{names[1]}: cannot load a PEM certificate and its key ({error.strerror}). "
                f"Check {names[2]}, and {variable(service, 'KEY_PASSWORD')} if the key is encrypted"
            ) from None
    return context


def _secret(service: str, setting: str) -> str | None:
    try:
        return secret(variable(service, setting))
    except (ValueError, OSError) as error:
        raise ServiceError(f"{variable(service, setting)}: {error}") from None
