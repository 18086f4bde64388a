"""How a console is set up, and the set-ups that it refuses."""

from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from secondpass.ops.console.access import Access
from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.hosts import is_loopback


def _web_address(text: str, flag: str) -> URL:
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise Failure(f"{flag} must be an address such as https://review.example.com, not {text!r}.")
    return url


@dataclass(frozen=True)
class Provider:
    """An OpenID Connect provider."""

    issuer: str
    client_id: str
    client_secret: str | None = field(default=None, repr=False)
    scopes: str = "openid email profile"
    name_claim: str = "email"
    groups_claim: str = "groups"

    def __post_init__(self) -> None:
        issuer = _web_address(self.issuer, "--oidc-issuer")
        if issuer.scheme != "https" and not is_loopback(issuer.host):
            raise Failure("--oidc-issuer must be https: its keys decide who may approve.")
        if not self.client_id:
            raise Failure("--oidc-issuer needs --oidc-client-id.")
        if "openid" not in self.scopes.split():
            raise Failure("--oidc-scopes must include openid.")


@dataclass(frozen=True)
class Options:
    host: str = "127.0.0.1"
    port: int = 8080
    """0 picks a free one."""
    url: str | None = None
    """Where browsers reach it, if that is not loopback. No other Host is answered."""
    access: Access | None = None
    """Without it nobody signs in, and whoever reaches the port acts as `local_name` with every right."""
    provider: Provider | None = None
    secret: str | None = field(default=None, repr=False)
    """Signs sessions. Without it they end with this process."""
    local_name: str = "local"
    timeout: float = 15
    index_dir: Path | None = None
    """Where the audit index is kept, if not in the user's cache."""

    def __post_init__(self) -> None:
        url = _web_address(self.url, "--url") if self.url else None
        if url and url.path != "/":
            raise Failure("--url must have no path: the console needs a host name of its own.")
        exposed = not is_loopback(self.host) or (url is not None and not is_loopback(url.host))
        if exposed and self.access is None:
            raise Failure("Beyond loopback, anyone who reached the console could approve. Give --access FILE.")
        if exposed and url is None:
            raise Failure("Beyond loopback, give --url: the address that people will open. No other Host is answered.")
        if self.provider and self.access is None:
            raise Failure("--oidc-issuer needs --access FILE, to say which people and groups may work which queues.")
        if self.access and not (self.provider or self.access.token_hashes):
            raise Failure("Nobody could sign in. Give people a token (see --new-token), or set --oidc-issuer.")
        if self.secret is not None and len(self.secret) < 32:
            raise Failure("SECONDPASS_CONSOLE_SECRET must have at least 32 characters: it signs every session.")
        if not self.local_name.strip() or len(self.local_name) > 256:
            raise Failure("--by must be a name of 1 to 256 characters.")
