"""Limits on the size of inputs and on each principal's usage, and how settings are read."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from kledger_domain.errors import ErrorCode, Refusal, invalid

M = TypeVar("M", bound=BaseModel)
MIB = 1024 * 1024


class Limits(BaseModel):
    """The limits on inputs, queries and principals. Each field is read from `KLEDGER_<NAME>`."""

    max_request_bytes: PositiveInt = Field(
        default=32 * MIB, description="The size of one request body or WebSocket message."
    )
    max_anonymous_bytes: PositiveInt = Field(
        default=MIB // 4,
        description="One request without a valid token, or all that such a socket has open.",
    )
    max_request_values: PositiveInt = Field(
        default=2_000_000, description="JSON values in one request or WebSocket message."
    )
    max_answer_bytes: PositiveInt = Field(
        default=64 * MIB, description="The size of one response or subscription event, as JSON."
    )
    max_read_seconds: PositiveFloat = Field(
        default=10,
        description="The server's CPU and database time for one read. Wall time may be 3× that.",
    )
    max_unsent_bytes: PositiveInt = Field(
        default=96 * MIB,
        description="Response bytes buffered for slow clients before a server process drops some.",
    )
    max_manifest_bytes: PositiveInt = Field(default=MIB, description="The size of one manifest.")
    max_blob_bytes: PositiveInt = Field(default=16 * MIB, description="The size of one artifact.")
    max_nesting: PositiveInt = Field(default=64, description="Levels of nesting in JSON or YAML.")
    max_yaml_aliases: PositiveInt = Field(default=100, description="Aliases in a YAML document.")
    max_query_depth: PositiveInt = Field(default=12, description="Depth of a GraphQL query.")
    max_query_aliases: PositiveInt = Field(default=30, description="Aliases in a GraphQL query.")
    max_query_tokens: PositiveInt = Field(default=5000, description="Tokens in a GraphQL query.")
    max_page_size: PositiveInt = Field(default=500, description="Items in one page.")
    max_query_objects: PositiveInt = Field(
        default=50_000, description="Objects that one query could return; nested pages multiply."
    )
    max_bundles: PositiveInt = Field(default=1000, description="Bundles in one `ingestRuns`.")
    max_attestation_chars: PositiveInt = Field(
        default=2000, description="Characters in an attestation."
    )
    max_report_chars: PositiveInt = Field(
        default=4000, description="Characters in an issue report or a maintainer's reason."
    )
    max_posts_per_day: PositiveInt = Field(
        default=200, description="Attestations and reports by one principal in 24 hours."
    )
    max_open_reruns: PositiveInt = Field(default=100, description="A contributor's open reruns.")
    max_line_bytes: PositiveInt = Field(default=4 * MIB, description="One line of an export.")
    max_unpacked_bytes: PositiveInt = Field(
        default=16 * 1024 * MIB, description="The size of an export once decompressed."
    )

    def exceeded(self, setting: str, what: str, field: Sequence[str | int] = ()) -> Refusal:
        """Build the refusal for an exceeded limit: `what`, then the limit and its variable."""
        limit = f"{getattr(self, setting):,}".removesuffix(".0")
        return Refusal(
            ErrorCode.LIMIT_EXCEEDED,
            f"{what}; the limit is {limit} (KLEDGER_{setting.upper()}).",
            field,
        )

    def check(self, setting: str, amount: int, what: str, field: Sequence[str | int] = ()) -> None:
        """Raise `Refusal` if `amount` is over a limit. The message `what` has a `{}` for it."""
        if amount > getattr(self, setting):
            raise self.exceeded(setting, what.format(f"{amount:,}"), field)


def from_variables(model: type[M], variables: Mapping[str, str]) -> M:
    """Settings from `KLEDGER_*` environment variables. An empty one counts as unset."""
    named = {name: variables.get(f"KLEDGER_{name.upper()}") for name in model.model_fields}
    try:
        return model.model_validate({name: value for name, value in named.items() if value})
    except ValidationError as error:
        fault = error.errors()[0]
        message = f"{fault['msg']}; got {fault['input']!r}. Correct it or unset it."
        raise invalid(message, f"KLEDGER_{str(fault['loc'][0]).upper()}") from None
