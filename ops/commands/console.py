"""`secondpass console`: the review console."""

import os
import signal
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from secondpass.ops.commands.cluster_options import Cluster, cluster_options
from secondpass.ops.commands.groups import with_options
from secondpass.ops.commands.options import AsJson, option
from secondpass.ops.commands.pause import login
from secondpass.ops.commands.reviewer_options import Timeout, reading_state, run
from secondpass.ops.commands.trail_options import IndexDir
from secondpass.ops.terminal.output import compact, print_json, remark

_sign_in = partial(option, panel="Sign-in")


def _provider(
    oidc_issuer: Annotated[str | None, _sign_in("oidc-issuer", "Sign in through this OpenID Connect issuer.")] = None,
    oidc_client_id: Annotated[
        str, _sign_in("oidc-client-id", "Its secret is read from SECONDPASS_OIDC_CLIENT_SECRET.")
    ] = "",
    oidc_scopes: Annotated[str, _sign_in("oidc-scopes", "The scopes to ask for.")] = "openid email profile",
    oidc_name_claim: Annotated[str, _sign_in("oidc-name-claim", "The claim that names the reviewer.")] = "email",
    oidc_groups_claim: Annotated[str, _sign_in("oidc-groups-claim", "The claim that lists groups.")] = "groups",
) -> Any:
    from secondpass.ops.console import Provider

    if not oidc_issuer:
        if oidc_client_id:
            raise typer.BadParameter("it needs --oidc-issuer", param_hint="--oidc-client-id")
        return None
    secret = os.environ.get("SECONDPASS_OIDC_CLIENT_SECRET") or None
    return Provider(oidc_issuer, oidc_client_id, secret, oidc_scopes, oidc_name_claim, oidc_groups_claim)


@with_options(cluster=cluster_options, provider=_provider)
def console(
    cluster: Cluster,
    provider: Any,
    host: Annotated[str, option("host", "Beyond loopback, it needs --access and --url.", of="console")] = "127.0.0.1",
    port: Annotated[int, option("port", "0 picks a free one.", of="console", min=0, max=65535)] = 8080,
    url: Annotated[str | None, option("url", "The address that people open, behind a proxy.", of="console")] = None,
    access: Annotated[
        Path | None, _sign_in("access", "A YAML file of people, groups, tokens and their queues.", of="console")
    ] = None,
    new_token: Annotated[
        bool, typer.Option("--new-token", rich_help_panel="Sign-in", help="Print a fresh token and its hash, and exit.")
    ] = False,
    by: Annotated[str | None, _sign_in("by", "Your name, without --access.", show_default="your login")] = None,
    index_dir: IndexDir = None,
    timeout: Timeout = 15,
    as_json: AsJson = False,
) -> None:
    """Serve the review console and its JSON API.

    It prints its address once it is ready, and runs until Ctrl-C.

    Example: secondpass console --broker kafka:9092
    """
    import asyncio

    from secondpass.ops.console import Access, Options, serving
    from secondpass.ops.runtime.process import start_logging

    if new_token:
        return _print_token(as_json)
    secret = os.environ.get("SECONDPASS_CONSOLE_SECRET") or None
    options = Options(
        host, port, url, Access.load(access) if access else None, provider, secret, by or login(), timeout, index_dir
    )
    if access is None:
        remark(f"Nobody signs in: whoever can reach this port on this machine decides as {options.local_name}.")
    elif secret is None:
        remark("SECONDPASS_CONSOLE_SECRET is not set, so sessions end with this process and suit no other console.")
    if url and url.startswith("http:"):
        remark("--url is not https, so tokens and sessions cross the network in the clear.")

    async def serve() -> None:
        async with AsyncExitStack() as stack:
            with reading_state() as report:
                address = await stack.enter_async_context(serving(cluster, options, report))
            stop = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
            print(compact({"url": address}) if as_json else f"The console is at {address}", flush=True)
            await stop.wait()

    start_logging("warning")
    return run(serve())


def _print_token(as_json: bool) -> None:
    import secrets

    from secondpass.ops.console.access import token_hash

    token = f"sp_{secrets.token_urlsafe(32)}"
    if as_json:
        print_json({"token": token, "token_sha256": token_hash(token)})
    else:
        print(f"Give this to one person:  {token}\nPut this under their name:  token_sha256: '{token_hash(token)}'")
