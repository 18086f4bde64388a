"""A plain HTTP server that records what it is sent, and a broker with every kind of sign-in and an authorizer."""

import base64
import json
import shutil
import subprocess
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import trustme
from cryptography.hazmat.primitives import serialization

from secondpass.ops.local import LocalKafka, free_port
from secondpass.ops.local.distribution import class_path

USERS = (
    "gate",
    "critic",
    "agent",
    "caller",
    "executor",
    "reviewer",
    "policy-admin",
    "auditor",
    "eraser",
    "archiver",
    "shadow",
)


@contextmanager
def receiver(respond=lambda request: (200, b"")):
    """`respond` gives a status, a body and perhaps headers. Each of `requests` has the status that it got."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = SimpleNamespace(path=self.path, headers=dict(self.headers), body=body)
            request.status, answer, *headers = respond(request)
            requests.append(request)
            self.send_response(request.status)
            for name, value in {"Content-Length": str(len(answer)), **dict(*headers)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests)
        finally:
            server.shutdown()


def get(url):
    """The status and the text, or (None, "") while nothing listens."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except urllib.error.URLError:
        return None, ""


def password(user):
    return f"secret-of-{user}"


def token(user, life=3600):
    """An unsigned JWT, which is what Kafka's built-in validator takes."""
    parts = {"alg": "none"}, {"sub": user, "iat": int(time.time()) - 7200, "exp": int(time.time()) + life}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def _pkcs8(certificate, passphrase=None):
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)


@contextmanager
def guarded_kafka(directory):
    """`sasl` and `mutual` are TLS listeners. On `admin`, which is plain, everything is allowed.

    Like a managed service, it ends sessions, would create any topic that is asked about, and has a policy for topics.
    """
    if managed := bool(shutil.which("javac")):
        source = Path(__file__).with_name("ManagedPolicy.java")
        compiler = ["javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "--release", "17"]
        subprocess.run([*compiler, "-cp", class_path(), "-d", directory, source], check=True)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca.pem")
    server = authority.issue_cert("127.0.0.1")
    (directory / "server.pem").write_bytes(_pkcs8(server) + server.cert_chain_pems[0].bytes())
    client = authority.issue_cert("critic.test", common_name="critic")
    client.cert_chain_pems[0].write_to_path(directory / "critic.pem")
    (directory / "critic.key").write_bytes(_pkcs8(client, password("key")))

    scram = [
        f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={password(user)}]"
        for user in ("gate", "critic")
        for bits in (256, 512)
    ]
    kafka = LocalKafka(format_arguments=scram, heap_mb=512, jvm_options=["-cp", f"{class_path()}:{directory}"])
    mutual, security = f"127.0.0.1:{free_port()}", "org.apache.kafka.common.security"
    listeners = f"CLIENT://{kafka.address},MUTUAL://{mutual},INTERNAL://{kafka.internal_address}"
    plain = " ".join(f'user_{user}="{password(user)}"' for user in USERS)
    modules = {
        "plain": f"plain.PlainLoginModule required {plain}",
        "scram-sha-256": "scram.ScramLoginModule required",
        "scram-sha-512": "scram.ScramLoginModule required",
        "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"',
    }
    kafka.properties = {
        "listeners": f"{listeners},CONTROLLER://{kafka.voter.partition('@')[2]}",
        "advertised.listeners": listeners,
        "listener.security.protocol.map": "CLIENT:SASL_SSL,MUTUAL:SSL,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "listener.name.client.sasl.enabled.mechanisms": ",".join(modules).upper(),
        **{f"listener.name.client.{name}.sasl.jaas.config": f"{security}.{text};" for name, text in modules.items()},
        "listener.name.mutual.ssl.client.auth": "required",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": directory / "server.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.pem",
        "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/,DEFAULT",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "auto.create.topics.enable": True,
        "listener.name.client.scram-sha-256.connections.max.reauth.ms": 2000,
        **({"create.topic.policy.class.name": "ManagedPolicy"} if managed else {}),
    }
    with kafka:
        yield SimpleNamespace(
            sasl=kafka.address,
            mutual=mutual,
            admin=kafka.internal_address,
            files=directory,
            ca=directory / "ca.pem",
            managed=managed,
        )
