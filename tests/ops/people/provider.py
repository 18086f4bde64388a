"""A small OpenID Connect provider on loopback. It signs in whoever `claims` describes, and can be made to misbehave."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey

CLIENT, CLIENT_SECRET = "console", "console-secret"


def new_key():
    return ECKey.generate_key("P-256", {"kid": "only"})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/.well-known/openid-configuration":
            paths = {"authorization_endpoint": "/authorize", "token_endpoint": "/token", "jwks_uri": "/keys"}
            about = {"issuer": provider.issuer, "id_token_signing_alg_values_supported": ["ES256"]}
            self._send(200, about | {name: provider.issuer + path for name, path in paths.items()})
        elif url.path == "/keys":
            self._send(200, {"keys": [provider.key.as_dict(private=False)]})
        else:
            asked, code = dict(parse_qsl(url.query)), secrets.token_hex()
            provider.codes[code] = asked
            self._send(302, {}, f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}")

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        asked = provider.codes.pop(form["code"])
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).rstrip(b"=")
        basic = "Basic " + base64.b64encode(f"{CLIENT}:{CLIENT_SECRET}".encode()).decode()
        offered = challenge.decode(), form["redirect_uri"], self.headers["Authorization"]
        if offered != (asked["code_challenge"], asked["redirect_uri"], basic):
            return self._send(400, {"error": "invalid_grant"})
        now = int(time.time())
        usual = {"iss": provider.issuer, "sub": "1", "aud": CLIENT, "iat": now, "exp": now + 300}
        claims = usual | {"nonce": asked["nonce"]} | provider.claims
        id_token = jwt.encode({"alg": "ES256", "kid": "only"}, claims, provider.signs_with)
        return self._send(200, {"access_token": "unused", "token_type": "Bearer", "id_token": id_token})

    def _send(self, status, body, location=None):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@contextmanager
def oidc_provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as provider:
        provider.issuer, provider.codes, provider.claims = f"http://127.0.0.1:{provider.server_port}", {}, {}
        provider.key = provider.signs_with = new_key()
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()
