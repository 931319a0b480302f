"""The kinds of claim that can be rerun. Each is one module here, and one row of `KINDS`."""

from collections.abc import Collection, Mapping
from typing import Protocol

from kledger_domain.bundles import Bundle
from kledger_domain.verification.kinds import function, module
from kledger_domain.verification.verdicts import Plan


class Kind(Protocol):
    """The interface that each kind of claim implements, as a module of this package."""

    @property
    def INTERFACES(self) -> Collection[str]:
        """The values of an implementation's `callable.interface` that are of this kind."""

    @property
    def CANDIDATE(self) -> str:
        """The interface that marks a candidate, whose outputs are checked against a reference."""

    @property
    def MEDIA_TYPE(self) -> str:
        """The media type of this kind's source files."""

    @property
    def BUILTIN_MODULES(self) -> Mapping[str, str]:
        """The built-in modules that may stand in for a reference, by that reference's digest."""

    def plan(self, claim: Bundle) -> Plan:
        """Work out what a rerun of the claim must execute. Raises `Refusal`."""


KINDS: dict[str, Kind] = {module.NAME: module, function.NAME: function}
CANDIDATES = frozenset(kind.CANDIDATE for kind in KINDS.values())
