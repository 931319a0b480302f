"""The GraphQL schema, against what was promised."""

from pathlib import Path

import pytest
from graphql import build_schema, find_breaking_changes

from kledger.api.schema import graphql_schema, schema
from tests.shared_data import ROOT, data_path

RELEASED = sorted(Path(__file__).with_name("released_schemas").glob("*.graphql"))


def breaks(old):
    return [
        c.description for c in find_breaking_changes(build_schema(old), build_schema(str(schema)))
    ]


def test_schema_file_is_what_the_code_gives():
    assert (ROOT / "schema.graphql").read_text() == f"{schema}\n", "Run `make generate`."


def test_core_schema_is_contained_unchanged():
    assert breaks((data_path().parent / "core.graphql").read_text()) == []


@pytest.mark.parametrize("released", RELEASED, ids=lambda path: path.stem)
def test_no_released_schema_is_broken(released):
    assert breaks(released.read_text()) == []
    removed = released.read_text().replace("type Query {", "type Query {\n  gone: Int", 1)
    assert breaks(removed) == ["Field Query.gone was removed."]


def test_every_type_and_field_is_described():
    kinds = [kind for name, kind in graphql_schema.type_map.items() if not name.startswith("__")]
    assert [kind.name for kind in kinds if not kind.description] == []
    fields = {f"{k.name}.{n}": f for k in kinds for n, f in getattr(k, "fields", {}).items()}
    assert [name for name, field in fields.items() if not field.description] == []
