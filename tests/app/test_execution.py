"""The schema as Strawberry runs it, and the server's compiled path against that."""

import asyncio
import gc
import logging
import sys
from unittest.mock import PropertyMock, patch

import httpx
import pytest
from graphql import (
    get_named_type,
    is_abstract_type,
    is_enum_type,
    is_leaf_type,
    is_required_argument,
)
from hypothesis import given
from hypothesis import strategies as st

from kledger import Client
from kledger.api.callers import Caller, Root
from kledger.api.operations import prepare
from kledger.api.schema import graphql_schema, schema
from kledger.settings import Settings
from kledger.views.runs.view import RunView
from tests.claims import claim
from tests.runners import client_on, new_token
from tests.servers import served

pytestmark = pytest.mark.sqlite_in_ci

ARGUMENTS = {
    "first": ["0", "1", "3"],
    "ref": ['"made-0"', '"made-3"', '"failed"', '"none"'],
    "newestFirst": ["true", "false", "$flag"],
    "bestOnly": ["true", "$flag"],
    "asOf": ["null", "{position: 170}", "$moment"],
    "text": ['"lstm"', '"made"'],
}
UNBOUNDED = Settings(max_query_aliases=10**4, max_query_objects=10**9)
VARIABLES = {"flag": ("Boolean!", True), "moment": ("AsOf", {"position": 150})}


def choices(name, argument):
    """What an argument may be drawn from; nothing if it is to be left out."""
    kind = get_named_type(argument.type)
    return list(kind.values) if is_enum_type(kind) else ARGUMENTS.get(name, [])


@st.composite
def selections(draw, kind, depth):
    """Fields of a type, some repeated, under an alias or in a fragment, with drawn arguments."""
    usable = [
        name
        for name, field in kind.fields.items()
        if all(choices(given, a) for given, a in field.args.items() if is_required_argument(a))
        and (depth or is_leaf_type(get_named_type(field.type)))
    ]
    parts = draw(st.lists(st.just("__typename"), max_size=1))
    for name in draw(st.lists(st.sampled_from(usable), min_size=1, max_size=5)):
        field, inner = kind.fields[name], get_named_type(kind.fields[name].type)
        values = {given: choices(given, a) for given, a in field.args.items()}
        chosen = {a: draw(st.sampled_from(some)) for a, some in values.items() if some}
        # Fields that share a key are merged, which needs equal arguments and types.
        key = "_".join([kind.name, name, *(str(values[a].index(v)) for a, v in chosen.items())])
        part = f"{key}: {name}"
        if chosen:
            part += f"({', '.join(f'{a}: {value}' for a, value in chosen.items())})"
        if not is_leaf_type(inner):
            part += draw(selections(inner, depth - 1))
        parts.append(draw(st.sampled_from([part, part, f"... on {kind.name} {{ {part} }}"])))
    if is_abstract_type(kind):
        narrower = draw(st.sampled_from(graphql_schema.get_possible_types(kind)))
        parts.append(f"... on {narrower.name} {draw(selections(narrower, depth))}")
    return f" {{ {' '.join(parts)} }}"


def everything(kind, depth):
    """A selection of every field that needs no argument."""
    parts = []
    for name, field in kind.fields.items():
        inner = get_named_type(field.type)
        if any(map(is_required_argument, field.args.values())):
            continue
        if is_leaf_type(inner):
            parts.append(name)
        elif depth and (selection := everything(inner, depth - 1)):
            parts.append(f"{name}{'(first: 3)' * ('first' in field.args)} {{ {selection} }}")
    return " ".join(parts)


def assert_same_answers(ledger, text, values=None):
    operation = prepare(text, None, ledger.settings)
    variables, _ = operation.bind(values or {}, UNBOUNDED)
    compiled = operation.compiled(Root(Caller(ledger)), variables)
    stock = schema.execute_sync(text, values, root_value=Root(Caller(ledger)))
    # Dictionaries compare equal in any order, and an answer's order is the query's.
    assert (repr(compiled), None) == (repr(stock.data), stock.errors)


@given(
    st.one_of(
        selections(graphql_schema.query_type, 3),
        selections(graphql_schema.get_type("Run"), 3).map('{{ run(ref: "made-0") {} }}'.format),
    )
)
def test_compiled_path_answers_generated_queries_as_strawberry_does(filled, selection):
    used = {name: typed for name, typed in VARIABLES.items() if f"${name}" in selection}
    declared = ", ".join(f"${name}: {kind}" for name, (kind, _) in used.items())
    text = f"query({declared}) {selection}" if used else selection
    assert_same_answers(filled, text, {name: value for name, (_, value) in used.items()})


def test_compiled_path_answers_every_field_as_strawberry_does(filled):
    run = everything(graphql_schema.get_type("Run"), 2)
    for text in (
        *(f'{{ run(ref: "{ref}") {{ {run} }} }}' for ref in ("made-0", "made-3", "failed")),
        f"{{ {everything(graphql_schema.query_type, 1)} }}",
        "{ events(first: 500) { ... on RerunRequested { position } } }",
        """{ a: events(first: 500) { __typename ...R ... on RunEvent { run { id } } position } }
        fragment R on RerunEvent { rerun { id } rerun { state } ...on RerunCompleted { verdict } }
        """,
    ):
        assert_same_answers(filled, text)


@pytest.mark.parametrize(
    ("field", "attribute", "value", "valid"),
    [
        *(("rank", "rank", n, n < 2**31) for n in (2**31 - 1, 2**31)),
        *(("peakBytes", "peak_bytes", n, n < 2**53) for n in (2**31, 2**53)),
        *(("primaryNs", "primary_ns", n, n == 1e300) for n in (1e300, float("inf"), float("nan"))),
    ],
)
def test_number_that_its_type_cannot_hold_is_an_error(filled, field, attribute, value, valid):
    with patch.object(RunView, attribute, value):
        answer = client_on(filled).execute(f'{{ run(ref: "made-0") {{ {field} }} }}')
    assert answer["data"]["run"][field] == (value if valid else None)
    assert ("errors" not in answer) == valid


def test_a_mutation_s_variables_are_freed_without_the_collector(operator):
    bundle = claim()
    held = sys.getrefcount(bundle)
    gc.disable()
    try:
        operator.ingest([bundle])
        assert sys.getrefcount(bundle) == held
    finally:
        gc.enable()


def test_schema_executes_and_subscribes_as_any_other(ledger, operator):
    operator.ingest([claim()], approve=True)

    async def follow():
        root = Root(Caller(ledger))
        answer = await schema.execute('{ position run(ref: "claim") { rank } }', root_value=root)
        assert (answer.data["run"], answer.errors) == ({"rank": 1}, None)
        text = "subscription($after: Long) { rerunEvents(after: $after) { type rerun { state } } }"
        events = await schema.subscribe(text, {"after": answer.data["position"]}, root_value=root)
        waiting = asyncio.ensure_future(anext(events))
        await asyncio.to_thread(operator.request_rerun, "claim")
        try:
            return await asyncio.wait_for(waiting, 60)
        finally:
            await events.aclose()

    event = asyncio.run(follow())
    assert event.data["rerunEvents"] == {"type": "RerunRequested", "rerun": {"state": "QUEUED"}}


def test_unexpected_error_in_a_compiled_read_is_logged_even_if_a_second_try_works(filled, caplog):
    with patch.object(RunView, "card", PropertyMock(side_effect=[KeyError("once"), "H100"])):
        answer = client_on(filled).query('{ run(ref: "made-0") { card } }')
    assert answer == {"run": {"card": "H100"}}
    (record,) = (r for r in caplog.records if r.levelno == logging.ERROR)
    assert record.exc_info[1].args == ("once",)


@pytest.fixture
def hooked(tmp_path):
    """A server on which `Run.status` needs a token and `Run.name` is shouted, and a token."""
    with Client(tmp_path / "ledger.db") as operator:
        operator.ingest([claim()])
        token = new_token(operator, "reader")
    program = [sys.executable, "-m", "tests.app.hooked_server"]
    with served(tmp_path / "ledger.db", program=program) as server:
        yield f"{server.url}/graphql", {"authorization": f"Bearer {token}"}


def test_permission_classes_and_field_extensions_are_never_skipped(hooked):
    url, signed_in = hooked
    asked = {"query": '{ run(ref: "claim") { name status } }'}
    for _ in range(2):
        allowed = httpx.post(url, json=asked, headers=signed_in).json()
        assert allowed == {"data": {"run": {"name": "CLAIM", "status": "passed"}}}
        denied = httpx.post(url, json=asked).json()
        assert (denied["data"], denied["errors"][0]["message"]) == ({"run": None}, "Sign in.")
    asked = {"query": "subscription { events(after: 0) { ... on RunEvent { run { status } } } }"}
    for headers, expected in ((signed_in, "passed"), ({}, "Sign in.")):
        headers = headers | {"accept": "text/event-stream"}
        with httpx.stream("POST", url, json=asked, headers=headers, timeout=60) as stream:
            shown = next(line for line in stream.iter_lines() if "run" in line)
        assert expected in shown
        assert ("passed" in shown) == (expected == "passed")
