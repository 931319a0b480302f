"""Choosing the distribution of a dataset's "random" input, as the name of one of our generators.

SOL-ExecBench decides by an input's name and description, so that a mask is filled with a valid mask
and a variance with positive values.
"""

import re

from kledger_domain.datasets.records import Definition, Harness
from kledger_domain.verification.kinds.module import FLOATS

RANDOM = "random"
"""The default generator: normal for floats, and uniform for integers and booleans."""

_NORM = r".*norm\d*_"
_MASK_WORDS = r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked"
# Each row: a generator, a pattern for the input's name, a pattern for its description, and the
# minimum number of dimensions.
_SOL = (
    ("ones", rf"{_NORM}weight", "", 0),
    ("zeros", rf"{_NORM}bias", "", 0),
    ("causal_mask", "attention_mask|causal_mask", "", 2),
    ("causal_mask", ".*", "(?=.*attention mask).*causal", 2),
    ("binary", "(x|text|aspect_ratio|drop|attention)_mask", "", 0),
    ("binary", ".*_mask", f".*({_MASK_WORDS})", 0),
    ("cosine", "cos|cos_cached|rope_cos", "", 0),
    ("sine", "sin|sin_cached|rope_sin", "", 0),
    ("positive", r"((.*_)?(r?std|var)|variance)\d*|.*_variance", "", 0),
    ("decay_sum", "A_cumsum", "", 0),
    ("decay_log", "A_log", "", 0),
    ("decay", "A", "", 0),
    ("decay_gate", "g", "", 0),
    ("softmax", "(attn|attention|routing)_weights", "", 0),
    ("softmax", ".*", "(?=.*softmax).*output", 0),
    ("fan_in", r"(weight|.*_(weights?|projs?|weight_matrix))\d*", "", 2),
)


def generator_of(definition: Definition, name: str, shape: list[int], harness: Harness) -> str:
    """The name of the generator that fills one of a definition's random input tensors."""
    argument = definition.inputs[name]
    if definition.op_type == "sampling" and name == "probs":
        return "softmax"
    described = " ".join(argument.description[:2000].lower().split())
    rules = _SOL if harness is Harness.SOL and argument.dtype in FLOATS else ()
    for generator, of_name, of_description, least in rules:
        fits = len(shape) >= least and (generator != "causal_mask" or shape[-1] == shape[-2])
        if fits and re.fullmatch(of_name, name) and re.match(of_description, described):
            return generator
    return RANDOM
