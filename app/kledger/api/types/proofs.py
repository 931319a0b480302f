"""Checkpoints and Merkle proofs. All hashes are in base64."""

import strawberry
from strawberry.scalars import JSON

from kledger.api.types.common import Long, ShownFrom, about
from kledger.views.proofs import Consistency, Inclusion


@strawberry.type(description="The log's size and root hash, signed by the ledger.")
class Checkpoint:
    origin: str = about("The log's name.")
    size: Long = about("The number of events that the checkpoint covers.")
    root_hash: str = about("The RFC 6962 Merkle root over those events.")
    note: str = about("The signed note, in the C2SP tlog-checkpoint format.")
    key: str = about("The verifier key. To trust it, get it from somewhere other than this server.")


@strawberry.type(description="A Merkle proof that an event is in the log's tree of a given size.")
class InclusionProof(ShownFrom[Inclusion]):
    position: Long = about("The event's position; its leaf index is one less.")
    size: Long = about("The tree's size.")
    entry: JSON = about("The log entry that the leaf's hash covers.")
    leaf_hash: str = about("The leaf's hash.")
    hashes: list[str] = about("The audit path, from the leaf up.")


@strawberry.type(description="A Merkle proof that the log's tree extends an earlier one.")
class ConsistencyProof(ShownFrom[Consistency]):
    old_size: Long = about("The earlier tree's size.")
    size: Long = about("The later tree's size.")
    hashes: list[str] = about("The proof, in the order of RFC 6962.")
