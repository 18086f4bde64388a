"""Who may do what: the access file."""

import hashlib
import hmac
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from secondpass.ops.terminal.failure import Failure
from secondpass.schemas.base import Name, Request, explain
from secondpass.schemas.policy import did_you_mean

Power = Literal["incidents", "brake", "report"]
POWERS: frozenset[Power] = frozenset(get_args(Power))


@dataclass(frozen=True)
class Reviewer:
    name: str
    queues: frozenset[str] | None
    """None is all of them."""
    powers: frozenset[Power]

    def works(self, queue: str | None) -> bool:
        return self.queues is None or queue in self.queues

    @property
    def rights(self) -> list[str] | None:
        return None if self.queues is None else sorted(self.queues)


class Grant(Request):
    name: Name
    queues: list[Name] | Literal["all"] = Field(default_factory=list)
    may: list[Power] = Field(default_factory=list)


class Person(Grant):
    token_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None


def token_hash(token: str) -> str:
    """Unsalted and fast, which is enough for tokens that are 256 random bits."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Access(Request):
    """A person has what is granted to their name and to each of their groups. Anyone else has nothing."""

    people: list[Person] = Field(default_factory=list)
    groups: list[Grant] = Field(default_factory=list)

    @model_validator(mode="after")
    def _is_unambiguous(self) -> Self:
        if not (self.people or self.groups):
            raise ValueError("it names no people and no groups")
        if len({person.name.casefold() for person in self.people}) < len(self.people):
            raise ValueError("two people have one name")
        if len(set(self.token_hashes)) < len(self.token_hashes):
            raise ValueError("two people have one token")
        if token_hash("") in self.token_hashes:
            raise ValueError("one token_sha256 is that of an empty token")
        return self

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate(YAML(typ="safe", pure=True).load(path.read_bytes()) or {})
        except ValidationError as error:
            raise Failure(f"{path}: {explain(error)}") from None
        except (YAMLError, ValueError) as error:
            raise Failure(f"{path} is not valid YAML: {error}") from None

    @property
    def token_hashes(self) -> list[str]:
        return [person.token_sha256 for person in self.people if person.token_sha256]

    def unknown_queues(self, known: Collection[str]) -> list[str]:
        """A warning for each granted queue that the gate does not have."""
        return [
            f"The access file gives {grant.name} the queue {queue!r}, which does not exist{did_you_mean(queue, known)}"
            for grant in (*self.people, *self.groups)
            for queue in (grant.queues if grant.queues != "all" else ())
            if queue not in known
        ]

    def holder(self, token: str) -> Person | None:
        offered = token_hash(token)
        return next((one for one in self.people if hmac.compare_digest(one.token_sha256 or "", offered)), None)

    def reviewer(self, name: str, groups: Collection[str] = ()) -> Reviewer | None:
        # Only ASCII case is ignored: `ß` must not inherit the rights of `ss`.
        grants: list[Grant] = [one for one in self.people if one.name.encode().lower() == name.encode().lower()]
        grants += [group for group in self.groups if group.name in groups]
        if not grants:
            return None
        everything = any(grant.queues == "all" for grant in grants)
        queues = None if everything else frozenset(queue for grant in grants for queue in grant.queues)
        return Reviewer(name, queues, frozenset(power for grant in grants for power in grant.may))
