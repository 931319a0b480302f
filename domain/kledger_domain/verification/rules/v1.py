"""Version 1 of the rules, released and frozen. It only verifies stored verdicts."""

from kledger_domain.verification.rules.common import (
    Case,
    by_timing,
    judgement,
    other_hardware,
    satisfies,
    without_timing,
)
from kledger_domain.verification.rules.common import checked_samples as checked_samples
from kledger_domain.verification.rules.common import is_sound as is_sound
from kledger_domain.verification.verdicts import Judgement

_PRODUCTS_WITH_VARIANTS = ("NVIDIA H100", "NVIDIA A100")


def judge(case: Case) -> Judgement:
    """Give the verdict on a claim. The first step that applies decides."""
    wanted, used = case.claim.environment.spec.hardware, case.result.environment.spec.hardware
    if not satisfies(used, wanted):
        return judgement(case, other_hardware(used.label, wanted.label))
    no_variant = wanted.form_factor is None and wanted.product in _PRODUCTS_WITH_VARIANTS
    ruling = without_timing(case, wanted.product if no_variant else None) or by_timing(case)
    return judgement(case, ruling)
