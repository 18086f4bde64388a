"""TLS and SASL for every Kafka client."""

import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from secondpass.schemas.secrets import secret
from secondpass.streams.kafka.tokens import AwsIam, ClientCredentials, TokenFile, Tokens

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS-MSK-IAM")


@dataclass(frozen=True, kw_only=True)
class Security:
    """Raises ValueError for settings that do not go together, so that none is silently left unused."""

    tls: bool = False
    """Implied by `tls_ca`, `tls_cert` and IAM. The broker's certificate and name are always checked."""
    tls_ca: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_key_password: str | None = field(default=None, repr=False)
    sasl: str | None = None
    sasl_user: str | None = None
    sasl_password: str | None = field(default=None, repr=False)
    """With `oauth_url`, the user and password are the client's id and secret."""
    oauth_token_file: Path | None = None
    oauth_url: str | None = field(default=None, repr=False)
    oauth_scope: str | None = None
    oauth_extensions: str | None = None
    """`name=value,name=value`. Confluent Cloud wants `logicalCluster` and `identityPoolId`."""
    _options: dict[str, Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        context, login = self._context(), self._login()
        protocol = ("SASL_" if login else "") + ("SSL" if context else "PLAINTEXT")
        object.__setattr__(self, "_options", {"security_protocol": protocol, "ssl_context": context} | login)

    @classmethod
    def from_env(cls, **given: Any) -> Self:
        """From the SECONDPASS_* variables that the commands read. What is `given` comes first."""
        found: dict[str, Any] = {}
        for name in ("tls", "tls_ca", "tls_cert", "tls_key", "oauth_token_file"):
            if value := os.environ.get(f"SECONDPASS_{name.upper()}"):
                found[name] = (
                    value.lower() not in ("0", "f", "false", "n", "no", "off") if name == "tls" else Path(value)
                )
        for name in ("sasl", "sasl_user", "oauth_url", "oauth_scope", "oauth_extensions"):
            found[name] = os.environ.get(f"SECONDPASS_{name.upper()}") or None
        for name in ("sasl_password", "tls_key_password"):
            found[name] = secret(f"SECONDPASS_{name.upper()}")
        return cls(**found | given)

    @property
    def protocol(self) -> str:
        """As Kafka names it: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL."""
        return str(self._options["security_protocol"])

    @property
    def uses_iam(self) -> bool:
        return (self.sasl or "").upper() == "AWS-MSK-IAM"

    def client_options(self) -> dict[str, Any]:
        return dict(self._options)

    def faust_credentials(self) -> Any:
        from faust import auth

        options, context = self._options, self._options["ssl_context"]
        if tokens := options.get("sasl_oauth_token_provider"):
            return auth.OAuthCredentials(oauth_cb=tokens, ssl_context=context)
        if mechanism := options.get("sasl_mechanism"):
            return auth.SASLCredentials(
                username=self.sasl_user, password=self.sasl_password, ssl_context=context, mechanism=mechanism
            )
        return auth.SSLCredentials(context) if context else None

    def _context(self) -> ssl.SSLContext | None:
        if self.tls_key and not self.tls_cert:
            raise ValueError("--tls-key needs its certificate, in --tls-cert")
        if not (self.tls or self.tls_ca or self.tls_cert or self.uses_iam):
            return None
        for path in filter(None, (self.tls_ca, self.tls_cert, self.tls_key)):
            Path(path).open("rb").close()  # OpenSSL's own error would not name the file.
        try:
            context = ssl.create_default_context(cafile=self.tls_ca)
        except ssl.SSLError:
            raise ValueError(f"{self.tls_ca} holds no certificate in PEM form") from None
        if self.tls_cert:
            try:
                # Given no password at all, OpenSSL would wait for one to be typed.
                context.load_cert_chain(self.tls_cert, self.tls_key, self.tls_key_password or "")
            except ssl.SSLError:
                raise ValueError(
                    f"{self.tls_cert} and {self.tls_key or 'the key in it'} are not a certificate and its key in PEM "
                    "form. An encrypted key needs the right SECONDPASS_TLS_KEY_PASSWORD."
                ) from None
        return context

    def _login(self) -> dict[str, Any]:
        mechanism = (self.sasl or "").upper()
        oauth = self.oauth_token_file, self.oauth_url, self.oauth_scope, self.oauth_extensions
        if mechanism != "OAUTHBEARER" and any(oauth):
            raise ValueError("the --oauth-* options need --sasl oauthbearer")
        if not (mechanism or self.sasl_user or self.sasl_password):
            return {}
        if mechanism not in MECHANISMS:
            raise ValueError(f"to sign in, --sasl must be one of {', '.join(MECHANISMS).lower()}")
        if mechanism == "OAUTHBEARER" or self.uses_iam:
            tokens = self._aws_tokens() if self.uses_iam else self._oauth_tokens()
            return {"sasl_mechanism": "OAUTHBEARER", "sasl_oauth_token_provider": tokens}
        user, password = self._credentials()
        return {"sasl_mechanism": mechanism, "sasl_plain_username": user, "sasl_plain_password": password}

    def _credentials(self) -> tuple[str, str]:
        if not (self.sasl_user and self.sasl_password):
            raise ValueError(
                f"--sasl {(self.sasl or '').lower()} needs --sasl-user, and SECONDPASS_SASL_PASSWORD or "
                "SECONDPASS_SASL_PASSWORD_FILE in the environment"
            )
        return self.sasl_user, self.sasl_password

    def _aws_tokens(self) -> Tokens:
        if self.sasl_user or self.sasl_password:
            raise ValueError("--sasl aws-msk-iam takes no user or password: it uses AWS's own credentials")
        if not (region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")):
            raise ValueError("--sasl aws-msk-iam needs the cluster's region in AWS_REGION")
        return AwsIam(region)

    def _oauth_tokens(self) -> Tokens:
        tokens: Tokens
        if self.oauth_token_file and not self.oauth_url:
            tokens = TokenFile(Path(self.oauth_token_file))
        elif self.oauth_url and not self.oauth_token_file:
            tokens = ClientCredentials(self.oauth_url, *self._credentials(), self.oauth_scope)
        else:
            raise ValueError("--sasl oauthbearer needs either --oauth-token-file or --oauth-url")
        pairs = [pair.strip() for pair in self.oauth_extensions.split(",")] if self.oauth_extensions else []
        if not all(re.fullmatch(r"(?!auth=)[A-Za-z]+=[!-~]+", pair) for pair in pairs):  # RFC 7628, 3.1.
            raise ValueError("write --oauth-extensions as logicalCluster=lkc-abc123,identityPoolId=pool-xyz")
        tokens.sasl_extensions = dict(pair.split("=", 1) for pair in pairs)
        return tokens
