"""The options that say how to reach Kafka, for `with_options`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from secondpass.ops.commands.options import option
from secondpass.ops.terminal.failure import Failure

if TYPE_CHECKING:
    from secondpass.streams.kafka.cluster import Cluster
else:
    Cluster = Any  # Typer evaluates annotations, and aiokafka is slow to import.

__all__ = ["Cluster", "cluster_options"]

_ADDRESS = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?")


def _option(name: str, metavar: str | None, help: str) -> Any:
    return option(name, help, metavar=metavar, panel="Kafka")


def cluster_options(
    broker: Annotated[
        str, _option("broker", "HOST:PORT", "Bootstrap servers, with commas between.")
    ] = "127.0.0.1:9092",
    prefix: Annotated[str, _option("prefix", "NAME", "What the gate's topics' names start with.")] = "secondpass",
    tls: Annotated[bool, _option("tls", None, "Use TLS, and trust the system's authorities.")] = False,
    tls_ca: Annotated[Path | None, _option("tls-ca", "PEM", "Use TLS, and trust these authorities alone.")] = None,
    tls_cert: Annotated[Path | None, _option("tls-cert", "PEM", "Use TLS, with this client certificate.")] = None,
    tls_key: Annotated[Path | None, _option("tls-key", "PEM", "The client certificate's key.")] = None,
    sasl: Annotated[
        str | None, _option("sasl", "NAME", "plain, scram-sha-256, scram-sha-512, oauthbearer or aws-msk-iam.")
    ] = None,
    sasl_user: Annotated[
        str | None, _option("sasl-user", "NAME", "User or OAuth client. Its secret is in SECONDPASS_SASL_PASSWORD.")
    ] = None,
    oauth_token_file: Annotated[Path | None, _option("oauth-token-file", "FILE", "Holds a bearer token.")] = None,
    oauth_url: Annotated[str | None, _option("oauth-url", "URL", "Issues tokens for client credentials.")] = None,
    oauth_scope: Annotated[str | None, _option("oauth-scope", "SCOPE", "The scope to ask for.")] = None,
    oauth_extensions: Annotated[
        str | None, _option("oauth-extensions", "NAME=VALUE,...", "SASL extensions, as Confluent Cloud needs.")
    ] = None,
) -> Cluster:
    from secondpass.streams.kafka.cluster import Cluster
    from secondpass.streams.kafka.security import Security
    from secondpass.streams.kafka.topics import Topics

    addresses = [address.strip() for address in broker.split(",")]
    if not all((match := _ADDRESS.fullmatch(address)) and int(match[1] or 0) < 65_536 for address in addresses):
        # Not quoted back: what is wrong with it may be a password.
        raise typer.BadParameter("give host:port[,host:port], with no scheme or user", param_hint="--broker")
    try:
        topics = Topics(prefix)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--prefix") from None
    try:
        security = Security.from_env(
            tls=tls,
            tls_ca=tls_ca,
            tls_cert=tls_cert,
            tls_key=tls_key,
            sasl=sasl,
            sasl_user=sasl_user,
            oauth_token_file=oauth_token_file,
            oauth_url=oauth_url,
            oauth_scope=oauth_scope,
            oauth_extensions=oauth_extensions,
        )
    except ValueError as error:
        raise Failure(str(error)) from None
    return Cluster(",".join(addresses), topics, security)
