"""The 20 sample runs that the demo loads."""

from kledger_domain.digests import Json
from kledger_domain.kernelbench.sample_problems import SAMPLE_PROBLEMS


def sample_bundles() -> list[Json]:
    """As an import of the KernelBench checkout gives them. The ledger adds their provenance."""
    return [bundle for problem in SAMPLE_PROBLEMS.values() for bundle in problem.bundles().values()]
