"""Short ways to ask a ledger something."""

from contextlib import contextmanager

import pytest

from kledger import Refusal
from kledger_domain.api_calls import mutation


def run_of(client, ref, selection):
    return client.query(
        f"query($ref: String!) {{ run(ref: $ref) {{ {selection} }} }}", {"ref": ref}
    )["run"]


def position(client):
    return client.query("{ position }")["position"]


def change(client, field, selection="", input_type=None, **given):
    return client.mutate(mutation(field, selection, input_type), {"input": given})


@contextmanager
def refused(code, saying=""):
    with pytest.raises(Refusal) as caught:
        yield caught
    assert caught.value.code == code, caught.value
    assert saying in str(caught.value)
