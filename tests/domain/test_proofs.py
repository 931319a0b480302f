import base64
import json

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
