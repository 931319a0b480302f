import base64
import json
from hashlib import sha256
from itertools import combinations_with_replacement

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from kledger_domain.errors import Refusal
from kledger_domain.proofs import merkle
from kledger_domain.proofs.checkpoints import Checkpoint, VerifierKey, open_note, verifier_key
from tests.shared_data import data_path

# The example of c2sp.org/signed-note.
SPEC_KEY = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
SPEC_NOTE = (
    "This is an example message.\n\n— example.com/foo Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ON"
    "ncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n"
)


def vectors(name):
    lines = data_path("merkle", f"{name}.jsonl").read_text().splitlines()
    assert len(lines) == 98
    return [json.loads(line) for line in lines]


def raw(text):
    return base64.b64decode(text or "")


def test_inclusion_vectors_give_the_expected_result():
    for v in vectors("inclusion"):
        proof = [raw(item) for item in v["proof"] or ()]
        valid = merkle.verify_inclusion(
            v["leafIdx"], v["treeSize"], raw(v["leafHash"]), proof, raw(v["root"])
        )
        assert valid != v["wantErr"], v


def test_consistency_vectors_give_the_expected_result():
    for v in vectors("consistency"):
        proof = [raw(item) for item in v["proof"] or ()]
        valid = merkle.verify_consistency(
            v["size1"], v["size2"], raw(v["root1"]), raw(v["root2"]), proof
        )
        assert valid != v["wantErr"], v


def tree_hash(leaves):
    """RFC 6962, 2.1, as written."""
    if len(leaves) == 1:
        return sha256(b"\x00" + leaves[0]).digest()
    split = max(2**power for power in range(7) if 2**power < len(leaves))
    return sha256(b"\x01" + tree_hash(leaves[:split]) + tree_hash(leaves[split:])).digest()


def test_our_proofs_verify_for_every_pair_of_sizes_up_to_64():
    leaves = [str(number).encode() for number in range(64)]
    roots = {size: tree_hash(leaves[:size]) for size in range(1, 65)}
    tree, stored = merkle.Frontier(), {}
    for size, leaf in enumerate(leaves, 1):
        stored[size] = tree.append(merkle.leaf_hash(leaf))
        assert tree.root == roots[size]

    def hashes(spans):
        subtrees = map(merkle.perfect_subtrees, spans)
        return [merkle.fold([stored[end][height] for end, height in s]) for s in subtrees]

    for old, size in combinations_with_replacement(roots, 2):
        leaf, other = merkle.leaf_hash(leaves[old - 1]), merkle.leaf_hash(b"another")
        path = hashes(merkle.inclusion_spans(old - 1, size))
        steps = hashes(merkle.consistency_spans(old, size))
        assert merkle.verify_inclusion(old - 1, size, leaf, path, roots[size])
        assert not merkle.verify_inclusion(old - 1, size, other, path, roots[size])
        assert merkle.verify_consistency(old, size, roots[old], roots[size], steps)
        assert not merkle.verify_consistency(old, size, other, roots[size], steps)
        assert max(len(path), len(steps) - 1) <= (size - 1).bit_length()


def test_the_specification_s_note_verifies():
    key = VerifierKey.parse(SPEC_KEY)
    assert str(key) == SPEC_KEY
    assert open_note(SPEC_NOTE, key) == "This is an example message.\n"


@pytest.mark.parametrize(
    ("note", "says"),
    [
        (SPEC_NOTE.replace("message", "massage"), "does not match"),
        (SPEC_NOTE.replace("— example.com/foo", "— example.com/bar"), "not signed by"),
        (SPEC_NOTE.replace("\n\n", "\n"), "Not a signed note"),
        (SPEC_NOTE.replace("This", "Th\tis"), "Not a signed note"),
        (SPEC_NOTE.rstrip(), "Not a signed note"),
    ],
)
def test_a_damaged_note_is_refused(note, says):
    with pytest.raises(Refusal, match=says):
        open_note(note, VerifierKey.parse(SPEC_KEY))


def test_a_key_whose_id_is_wrong_is_refused():
    with pytest.raises(Refusal, match="verifier key"):
        VerifierKey.parse(SPEC_KEY.replace("530d903a", "530d903b"))


def test_a_checkpoint_opens_beside_a_witness_s_signature():
    private = Ed25519PrivateKey.generate()
    checkpoint = Checkpoint("example.com/log", 7, merkle.leaf_hash(b"x"))
    note = checkpoint.sign(private) + SPEC_NOTE.split("\n\n")[1]
    assert Checkpoint.open(note, verifier_key("example.com/log", private)) == checkpoint
    with pytest.raises(Refusal, match="not a checkpoint"):
        Checkpoint.open(SPEC_NOTE, VerifierKey.parse(SPEC_KEY))
