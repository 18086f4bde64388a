"""The certificate with which `serve` speaks HTTPS."""

import os
import ssl
from pathlib import Path

from secondpass.ops.terminal.failure import Failure

_PASSWORD = "SECONDPASS_HTTPS_KEY_PASSWORD"


def server_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if certificate is None:
        if key:
            raise Failure("--https-key needs its certificate, in --https-cert")
        return None
    for path in filter(None, (certificate, key)):
        path.open("rb").close()  # OpenSSL's own error would not name the file.
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # Given no password at all, OpenSSL would wait for one to be typed.
        context.load_cert_chain(certificate, key, os.environ.get(_PASSWORD, ""))
    except ssl.SSLError:
        raise Failure(
            f"{certificate} and {key or 'the key in it'} are not a certificate and its key in PEM form. "
            f"An encrypted key needs the right {_PASSWORD}."
        ) from None
    return context
