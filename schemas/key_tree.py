"""Gives each subject a key without storing any, and can destroy one of them for good.

Keys are the leaves of a binary tree, in which a node's children are keyed hashes of it (the GGM construction). To erase
a leaf is to throw away every node on its path, and keep the branches beside that path. So what is stored grows with the
erasures and not with the subjects, and whoever has read the tree once can open whatever is sealed later.
"""

import os
from bisect import bisect_left
from functools import lru_cache
from hashlib import blake2b
from itertools import count

import orjson

KEY_BYTES, LEAF_BYTES = 16, 8
_DEPTH = 8 * LEAF_BYTES
ROW_BYTES = LEAF_BYTES + (_DEPTH + 1) * KEY_BYTES
_GONE = bytes(KEY_BYTES)


def derive(key: bytes, label: bytes, size: int = KEY_BYTES) -> bytes:
    return blake2b(label, key=key, digest_size=size).digest()


class KeyTree:
    """A row is an erased leaf, the branch beside its path at each height from the bottom, and the tree's salt."""

    def __init__(self, rows: list[bytes] | None = None) -> None:
        """A new tree begins with the leaf 0 erased, so that the root needs no row of another kind."""
        self.rows = sorted(rows or [bytes(LEAF_BYTES) + os.urandom(ROW_BYTES - LEAF_BYTES)])
        self.key = lru_cache(maxsize=16_384)(self._key)

    def leaf(self, subject: str, generation: int) -> bytes:
        """Salted, or someone could choose a name with another's leaf and have that erased."""
        return derive(self.rows[0][-KEY_BYTES:], orjson.dumps((subject, generation)), LEAF_BYTES)

    def living(self, subject: str, generation: int = 0) -> tuple[int, bytes]:
        """The subject's first generation from this one on that has not been erased, and its leaf."""
        return next((each, leaf) for each in count(generation) if self.key(leaf := self.leaf(subject, each)))

    def without(self, leaf: bytes) -> "KeyTree":
        nearest, fork = self._nearest(leaf)
        if fork < 0:
            return self
        row, node = _replaced(leaf + nearest[LEAF_BYTES:], fork, _GONE), _branch(nearest, fork)
        for height in reversed(range(fork)):
            side = int.from_bytes(leaf) >> height & 1
            row, node = _replaced(row, height, derive(node, bytes([1 - side]))), derive(node, bytes([side]))
        rest = [_replaced(other, fork, _GONE) if _fork(leaf, other) == fork else other for other in self.rows]
        return KeyTree([row, *rest])

    def _key(self, leaf: bytes) -> bytes | None:
        """None once it has been erased."""
        nearest, fork = self._nearest(leaf)
        if fork < 0:
            return None
        node, path = _branch(nearest, fork), int.from_bytes(leaf)
        for height in reversed(range(fork)):
            node = derive(node, b"\1" if path >> height & 1 else b"\0")
        return node

    def _nearest(self, leaf: bytes) -> tuple[bytes, int]:
        """The row whose path goes furthest with the leaf's, and the height at which they part."""
        at = bisect_left(self.rows, leaf)
        fork, row = min((_fork(leaf, row), row) for row in self.rows[max(0, at - 1) : at + 1])
        return row, fork


def _fork(leaf: bytes, row: bytes) -> int:
    return (int.from_bytes(leaf) ^ int.from_bytes(row[:LEAF_BYTES])).bit_length() - 1


def _branch(row: bytes, height: int) -> bytes:
    return row[LEAF_BYTES + height * KEY_BYTES :][:KEY_BYTES]


def _replaced(row: bytes, height: int, branch: bytes) -> bytes:
    at = LEAF_BYTES + height * KEY_BYTES
    return row[:at] + branch + row[at + KEY_BYTES :]
