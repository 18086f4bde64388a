"""The format of a sealed value: `{"sealed": BASE64, ...}`, with the fields that outlast an erasure in the clear.

BASE64 holds the subject's leaf in the key tree, a salt, and the whole value under AES-GCM. Each value has a key of its
own, from the subject's key and the salt. So an export can prove a record without giving away the key to any other.
"""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any

import orjson

from secondpass.schemas import wire
from secondpass.schemas.key_tree import KEY_BYTES, LEAF_BYTES, KeyTree, derive
from secondpass.schemas.state import GATE_KEY, Table, stand_in

MARK = b'{"sealed":"'
HASH_FIELD, _PROOF_FIELD = b',"hash":"', b',"unsealed":"'
_HEAD, _NONCE = LEAF_BYTES + KEY_BYTES, bytes(12)
ERASED_LEAF = bytes(LEAF_BYTES)
EMPTY = b64encode(ERASED_LEAF).decode()
"""The `sealed` of a record that concerns an erased action, and so was written with nothing inside."""

_EXPIRING = {ord(table) for table in (Table.ENDED, Table.FLAGGED, Table.HISTORY, Table.UNFINISHED)}
_CASE, _BODY, _EXPERIENCE = ord(Table.CASE), ord(Table.BODY), ord(Table.EXPERIENCE)


def seal(keys: KeyTree, leaf: bytes, value: bytes, clear: dict[str, Any] | None = None) -> bytes:
    """For an erased leaf, only what is in the clear is written."""
    salt, rest = os.urandom(KEY_BYTES), b"," + wire.dumps(clear)[1:] if clear else b"}"
    if key := keys.key(leaf):
        return _envelope(leaf + salt, derive(key, salt), value, rest)
    return b'%s%s"%s' % (MARK, b64encode(leaf), rest)


def unseal(keys: KeyTree, sealed: bytes) -> bytes | None:
    """None if its subject has been erased. Raises ValueError if it is damaged, or of another tree."""
    return (parts := _parts(keys, sealed)) and parts[2]


def open_record(keys: KeyTree, stored: bytes) -> bytes:
    """An audit record as an ordinary gate writes it, with what `as_stored` needs. An erased one stays as it is."""
    if not (parts := _parts(keys, stored)):
        return stored
    head, key, body, rest = parts
    clear, _, ending = rest.rpartition(HASH_FIELD)
    return b'%s%s%s"%s%s' % (body, _PROOF_FIELD, b64encode(head + key + clear), HASH_FIELD, ending)


def as_stored(opened: bytes) -> bytes:
    """Seals an opened record again, to the very bytes that its hash covers."""
    body, _, rest = opened.rpartition(_PROOF_FIELD)
    text, _, ending = rest.rpartition(b'"' + HASH_FIELD)  # A field after the proof would override an opened one.
    proof, clear_at = b64decode(text, validate=True), _HEAD + KEY_BYTES
    return _envelope(proof[:_HEAD], proof[_HEAD:clear_at], body, proof[clear_at:]) + HASH_FIELD + ending


def leaf_in(proof: str) -> bytes:
    return b64decode(proof[:12])[:LEAF_BYTES]


def seal_state(keys: KeyTree, leaf_of: Callable[[str], bytes], key: bytes, value: bytes) -> bytes:
    """A value of `.state`. A row that many subjects share is sealed part by part."""

    def seal_part(part: dict[str, Any]) -> object:
        if "subject" not in part:
            return part
        clear = {name: part[name] for name in part if name != "note"} if key == GATE_KEY else None
        return orjson.Fragment(seal(keys, leaf_of(part["subject"]), wire.dumps(part), clear))

    if key[0] in _EXPIRING:
        forget_at, _, rest = value.partition(b",")
        clear = {"number": int(rest[1 : rest.index(b",")])} if key[0] == ord(Table.ENDED) else None
        return b"%s,%s]" % (forget_at, seal(keys, leaf_of(orjson.loads(key[2:])[0]), rest[:-1], clear))
    if key[0] in (_CASE, _BODY):
        clear = stand_in(orjson.loads(value).get) if key[0] == _CASE else None
        return seal(keys, leaf_of(orjson.loads(key[2:])[0]), value, clear)
    if (key[0] == _EXPERIENCE or key == GATE_KEY) and b'"subject":' in value:
        return _each_part(key, value, seal_part)
    return value


def is_sealed(key: bytes, value: bytes) -> bool:
    """Of a value of `.state`. It looks only where an agent's own fields cannot stand."""
    if key[0] == _EXPERIENCE or key == GATE_KEY:
        return MARK in value
    return value.startswith(MARK, value.find(b",") + 1 if key[0] in _EXPIRING else 0)


def open_state(keys: KeyTree, key: bytes, value: bytes) -> bytes | None:
    """In a copy from before an erasure, an id stays used, a pause loses its note, and a case becomes a stand-in."""

    def open_part(part: dict[str, Any]) -> object:
        if "sealed" in part and (opened := unseal(keys, wire.dumps(part))):
            return orjson.Fragment(opened)
        return part if key == GATE_KEY or "sealed" not in part else None

    if not is_sealed(key, value):
        return value
    if key[0] in _EXPIRING:
        forget_at, _, rest = value.partition(b",")
        if not (opened := unseal(keys, rest)) and key[0] == ord(Table.ENDED):
            opened = b'[%d,null,null,"reject","erased","","",0,null,{"erased":0}]' % orjson.loads(rest[:-1])["number"]
        return opened and b"%s,%s]" % (forget_at, opened)
    if value.startswith(MARK):
        return unseal(keys, value) or (value if key[0] == _CASE else None)
    return _each_part(key, value, open_part)


def open_rows(keys: KeyTree, rows: dict[bytes, bytes]) -> dict[bytes, bytes]:
    return {key: opened for key, value in rows.items() if (opened := open_state(keys, key, value))}


def _each_part(key: bytes, value: bytes, change: Callable[[dict[str, Any]], object]) -> bytes:
    row = orjson.loads(value)
    parts = row["pauses"] if key == GATE_KEY else row[1]["examples"]
    parts[:] = filter(None, map(change, parts))
    return wire.dumps(row)


def _envelope(head: bytes, key: bytes, value: bytes, clear: bytes) -> bytes:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM  # 8 MB, which other gates have no use for.

    return b'%s%s"%s' % (MARK, b64encode(head + AESGCM(key).encrypt(_NONCE, value, None)), clear)


def _parts(keys: KeyTree, sealed: bytes) -> tuple[bytes, bytes, bytes, bytes] | None:
    """Its leaf and salt, its own key, its value, and what follows in the clear."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    text, _, rest = sealed[len(MARK) :].partition(b'"')
    data = b64decode(text)
    if not (subjects_key := keys.key(data[:LEAF_BYTES])):
        return None
    key = derive(subjects_key, data[LEAF_BYTES:_HEAD])
    try:
        return data[:_HEAD], key, AESGCM(key).decrypt(_NONCE, data[_HEAD:], None), rest
    except InvalidTag:
        raise ValueError("a sealed value is damaged, or the topic of keys is not the one that sealed it") from None
