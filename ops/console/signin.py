"""Who is asking. Sessions are signed cookies, so any console with the same secret honours them."""

import asyncio
import hashlib
import hmac
import secrets
from typing import Any

from aiohttp import web
from aiokafka.errors import KafkaError
from itsdangerous import BadData, URLSafeTimedSerializer
from pydantic import StrictStr

from secondpass.ops.console.access import POWERS, Power, Reviewer, token_hash
from secondpass.ops.console.backend import Backend
from secondpass.ops.console.middleware import Problem, answer
from secondpass.ops.console.options import Options
from secondpass.schemas import wire
from secondpass.schemas.base import Request, wall_clock
from secondpass.schemas.resolution import Resolution, request_id
from secondpass.streams.client.reviewer import Unanswered
from secondpass.streams.views.sign_outs import SESSION_LASTS, NotShared


class Cookie:
    """Signed, not secret, and out of scripts' reach."""

    def __init__(self, name: str, secret: str, seconds: int, *, secure: bool) -> None:
        # The prefix stops a neighbouring subdomain from planting one.
        self._name = f"__Host-{name}" if secure else name
        self._signer = URLSafeTimedSerializer(secret, name, signer_kwargs={"digest_method": hashlib.sha256})
        self._seconds, self._secure = seconds, secure

    def read(self, request: web.Request) -> dict[str, Any] | None:
        try:
            text = request.cookies.get(self._name, "").encode(errors="replace")
            return dict(self._signer.loads(text, max_age=self._seconds))
        except BadData:
            return None

    def write(self, response: web.StreamResponse, value: dict[str, Any] | None) -> None:
        text, seconds = (self._signer.dumps(value), self._seconds) if value else ("", 0)
        response.set_cookie(self._name, text, max_age=seconds, httponly=True, secure=self._secure, samesite="Lax")


class _Token(Request):
    token: StrictStr


class SignIn:
    def __init__(self, options: Options, backend: Backend) -> None:
        self._backend = backend
        self._options, self._secret = options, options.secret or secrets.token_urlsafe(32)
        self._session = self.cookie("secondpass", SESSION_LASTS // 1000)

    def cookie(self, name: str, seconds: int) -> Cookie:
        return Cookie(name, self._secret, seconds, secure=(self._options.url or "").lower().startswith("https:"))

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/api/me", self._me),
            web.post("/auth/token", self._with_token),
            web.post("/auth/logout", self._sign_out),
        ]

    def reviewer(self, request: web.Request, needs: Power | None = None) -> Reviewer:
        reviewer = self._identify(request)
        if needs and needs not in reviewer.powers:
            raise Problem(403, f"This needs `may: [{needs}]` in the access file.")
        return reviewer

    def _identify(self, request: web.Request) -> Reviewer:
        """Rights are looked up afresh each time, so a session never outlives its line in the access file."""
        access = self._options.access
        if access is None:
            return Reviewer(self._options.local_name, None, POWERS)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        reviewer = None
        if scheme.lower() == "bearer":
            reviewer = access.reviewer(person.name) if (person := access.holder(token.strip())) else None
        elif (session := self._read_session(request)) and _id(session) not in self._backend.sign_outs:
            reviewer = access.reviewer(session["name"], session["groups"])
        if reviewer is None:
            raise Problem(401, "Sign in, or send Authorization: Bearer TOKEN.")
        return reviewer

    def start(self, response: web.StreamResponse, name: str, groups: list[str], via: str) -> None:
        self._session.write(response, {"name": name, "groups": groups, "via": via, "csrf": secrets.token_urlsafe(24)})

    def _read_session(self, request: web.Request) -> dict[str, Any] | None:
        session = self._session.read(request)
        if session is None or session["via"] not in self._ways_in():
            return None
        offered = request.headers.get("X-CSRF-Token", "").encode(errors="replace")
        if request.method not in ("GET", "HEAD") and not hmac.compare_digest(offered, session["csrf"].encode()):
            raise Problem(403, "The CSRF token is missing or out of date. Reload the page.")
        return session

    def _ways_in(self) -> list[str]:
        """Replacing a token, or the provider, ends the sessions that came through it."""
        access, provider = self._options.access, self._options.provider
        tokens = [hashed[:16] for hashed in access.token_hashes] if access else []
        return [*tokens, provider.issuer] if provider else tokens

    async def _me(self, request: web.Request) -> web.Response:
        access = self._options.access
        ways = {"token": bool(access and access.token_hashes), "oidc": self._options.provider is not None}
        try:
            reviewer = self.reviewer(request)
        except Problem as problem:
            return answer({"error": str(problem), "sign_in": ways}, problem.status)
        csrf = (self._session.read(request) or {}).get("csrf")
        rights = {"queues": reviewer.rights, "may": sorted(reviewer.powers)}
        return answer({"name": reviewer.name, **rights, "csrf": csrf, "sign_in": ways})

    async def _with_token(self, request: web.Request) -> web.Response:
        token, access = _Token.model_validate(wire.loads(await request.read())).token, self._options.access
        person = access.holder(token.strip()) if access else None
        if person is None or person.token_sha256 is None:
            raise Problem(401, "That token is not in the access file.")
        response = answer({"name": person.name})
        self.start(response, person.name, [], person.token_sha256[:16])
        return response

    async def _sign_out(self, request: web.Request) -> web.Response:
        """The cookie stays if the other consoles could not be told, so that the person can try again."""
        released, kept = 0, 0
        if session := self._session.read(request):
            try:
                await self._backend.sign_outs.add(_id(session))
            except NotShared as error:
                raise Problem(502, f"Sign-out failed: other consoles may still accept this session. {error}") from None
            released, kept = await self._release_claims(session["name"])
        response = answer({"released": released, "not_released": kept})
        self._session.write(response, None)
        return response

    async def _release_claims(self, name: str) -> tuple[int, int]:
        async def release(subject: str, id: str) -> bool:
            resolution = Resolution(request_id=request_id(), decision="release", subject=subject, id=id, by=name)
            try:
                await self._backend.client.resolve(resolution)
            except (Unanswered, KafkaError):
                return False
            return True  # A refusal means that the case has ended, or is someone else's.

        claims = self._backend.cases.claims_of(name, wall_clock())
        answered = await asyncio.gather(*(release(case.subject, case.id) for case in claims))
        return sum(answered), len(answered) - sum(answered)


def _id(session: dict[str, Any]) -> str:
    """Its CSRF token is random and its own. Hashed, since it is written to Kafka."""
    return token_hash(session["csrf"])
