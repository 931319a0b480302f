"""The Merkle tree of RFC 6962, with the verification algorithms of RFC 9162."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

Span = tuple[int, int]
"""The leaves from `start` up to but not including `end`."""


def leaf_hash(data: bytes) -> bytes:
    """A leaf's hash: SHA-256 of a 0 byte and the data."""
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    """An inner node's hash: SHA-256 of a 1 byte and its two children's hashes."""
    return sha256(b"\x01" + left + right).digest()


def fold(peaks: Sequence[bytes]) -> bytes:
    """Combine the roots of a tree's perfect subtrees, given left to right, into its root."""
    if not peaks:
        return EMPTY_ROOT
    root = peaks[-1]
    for peak in reversed(peaks[:-1]):
        root = node_hash(peak, root)
    return root


def split_hashes(joined: bytes) -> list[bytes]:
    """Cut hashes that were stored end to end into a list."""
    return [joined[at : at + HASH_BYTES] for at in range(0, len(joined), HASH_BYTES)]


class Frontier:
    """The roots of a tree's perfect subtrees, which are all that appending needs."""

    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)

    def append(self, leaf: bytes) -> list[bytes]:
        """Add a leaf's hash. Returns the roots of the subtrees that it completes, by height."""
        completed = [leaf]
        below = self.size
        while below & 1:
            completed.append(node_hash(self.peaks.pop(), completed[-1]))
            below >>= 1
        self.peaks.append(completed[-1])
        self.size += 1
        return completed

    @property
    def root(self) -> bytes:
        """The root hash of the tree so far."""
        return fold(self.peaks)


def perfect_subtrees(span: Span) -> list[tuple[int, int]]:
    """The (end, height) of the perfect subtrees that make up a span from a proof."""
    start, end = span
    subtrees = []
    while start < end:
        height = (end - start).bit_length() - 1
        start += 1 << height
        subtrees.append((start, height))
    return subtrees


def _split(start: int, end: int) -> int:
    return start + (1 << ((end - start - 1).bit_length() - 1))


def inclusion_spans(index: int, size: int) -> list[Span]:
    """The subtrees whose roots are the audit path of a leaf (RFC 6962, 2.1.1)."""
    start, end, spans = 0, size, []
    while end - start > 1:
        middle = _split(start, end)
        spans.append((middle, end) if index < middle else (start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return spans[::-1]


def consistency_spans(old_size: int, size: int) -> list[Span]:
    """The subtrees whose roots prove that a tree extends an earlier one (RFC 6962, 2.1.2)."""
    start, end, spans = 0, size, []
    while end != old_size:
        middle = _split(start, end)
        spans.append((middle, end) if old_size <= middle else (start, middle))
        start, end = (start, middle) if old_size <= middle else (middle, end)
    if start:
        spans.append((start, end))
    return spans[::-1]


def _climb(node: int, last: int, seed: bytes, path: Sequence[bytes]) -> tuple[bytes, bytes] | None:
    """Hash up an audit path. Returns two roots: from its left siblings only, and from all."""
    left_only = whole = seed
    for sibling in path:
        if last == 0 or len(sibling) != HASH_BYTES:
            return None
        if node & 1 or node == last:
            left_only, whole = node_hash(sibling, left_only), node_hash(sibling, whole)
            while node and not node & 1:
                node, last = node >> 1, last >> 1
        else:
            whole = node_hash(whole, sibling)
        node, last = node >> 1, last >> 1
    return (left_only, whole) if last == 0 else None


def verify_inclusion(
    index: int, size: int, leaf: bytes, proof: Sequence[bytes], root: bytes
) -> bool:
    """Whether the proof puts a leaf's hash at `index` under the root (RFC 9162, 2.1.3.2)."""
    if not 0 <= index < size or len(leaf) != HASH_BYTES:
        return False
    roots = _climb(index, size - 1, leaf, proof)
    return roots is not None and roots[1] == root


def verify_consistency(
    old_size: int, size: int, old_root: bytes, root: bytes, proof: Sequence[bytes]
) -> bool:
    """Whether the proof shows that the new tree extends the old one (RFC 9162, 2.1.4.2).

    A proof from the empty tree shows nothing and is refused.
    """
    if not 0 < old_size <= size:
        return False
    if old_size == size:
        return not proof and old_root == root
    if not proof:
        return False
    path = [old_root, *proof] if old_size & (old_size - 1) == 0 else list(proof)
    node, last = old_size - 1, size - 1
    while node & 1:
        node, last = node >> 1, last >> 1
    return _climb(node, last, path[0], path[1:]) == (old_root, root)
