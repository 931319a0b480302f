"""What every client of the GraphQL API shares: building mutations, and raising their errors."""

from kledger_domain.digests import Json
from kledger_domain.errors import ErrorCode, Refusal, Unavailable

_USER_ERRORS = "userErrors { code message field }"


def mutation(field: str, selection: str = "", input_type: str | None = None, **types: str) -> str:
    """The text of a mutation that selects `selection` and the user errors.

    `types` gives the GraphQL type of each argument. Without any, the one argument is `input`, whose
    type is `input_type` or else is named after the field.
    """
    types = types or {"input": (input_type or f"{field[0].upper()}{field[1:]}Input") + "!"}
    variables = ", ".join(f"${name}: {kind}" for name, kind in types.items())
    call = f"{field}({', '.join(f'{name}: ${name}' for name in types)})"
    return f"mutation({variables}) {{ {call} {{ {selection} {_USER_ERRORS} }} }}"


def refusal_of(error: Json) -> Refusal:
    """The exception for a user error. A code that only a newer server knows becomes INVALID."""
    code = ErrorCode.__members__.get(error.get("code", ""), ErrorCode.INVALID)
    return Refusal(code, error.get("message", "Refused."), error.get("field") or ())


def data_of(response: Json) -> Json:
    """Return a response's `data`, or raise its first error as `Refusal` or `Unavailable`."""
    for error in response.get("errors") or ():
        details = error.get("extensions", {}) | {"message": error["message"]}
        if details.get("code") in ("UNAVAILABLE", "INTERNAL"):
            raise Unavailable("The ledger", error["message"])
        raise refusal_of(details)
    data: Json = response["data"]
    return data


def payload_of(data: Json) -> Json:
    """Return the payload of the one mutation in `data`, or raise its first user error."""
    payload: Json = next(iter(data.values()))
    for error in payload.get("userErrors", ()):
        raise refusal_of(error)
    return payload
