"""How people write in a search: its tokens, its filler words, and other names for things."""

import re
from itertools import chain

from kledger.views import words
from kledger_domain.evidence.findings import KINDS
from kledger_domain.manifests.fields import NANOSECONDS_IN
from kledger_domain.verification.hardware import CARDS

FILTERS = {
    "gpu": "hardware",
    "dtype": "dtype",
    "level": "evidence_level",
    "source": "source",
    "author": "author",
    "finding": "finding",
}
"""The fields of `RunFilter`, by the key before the colon."""

_FINDING_NAMES = {
    tuple(words.split(text)): code for code, kind in KINDS.items() for text in (code, kind.name)
}
FINDINGS = {"".join(name): code for name, code in _FINDING_NAMES.items()}
"""The findings' codes, by their names and codes with the words run together."""
FINDING_WORDS = frozenset(chain(*_FINDING_NAMES))
_FINDING = "|".join(
    "[ _-]".join(name) for name in sorted(_FINDING_NAMES, key=len, reverse=True) if len(name) > 1
)
GPU_SERIES = frozenset(("rtx", "gtx", "geforce", "quadro", "radeon", "rx", "epyc", "xeon"))
"""The words after which a number names a model of hardware."""
GPU_NUMBERS = frozenset(w for card in CARDS for w in words.split(card.model) if w.isdigit())

WHOLE = re.compile(r"(?:\d{1,3}(?:,\d{3}){1,5}(?!\d)|\d{1,18})k?", re.ASCII | re.IGNORECASE)
"""A whole number: `4096`, `4,096` or `4k`."""
_END = r"[)\],;:.?!]*(?!\S)"
TOKEN = re.compile(
    rf'(?P<key>{"|".join(FILTERS)}):\s*(?P<value>["“][^"”]*["”]|\S+)'
    rf"|(?P<finding>{_FINDING})s?{_END}"
    r"|(?P<link>https?://\S+)"
    r"|(?P<name>[a-z]\w*)(?:\s*=\s*|:)"
    rf"(?P<number>{WHOLE.pattern}|-?\d{{1,18}}(?:\.\d+)?(?:e[-+]?\d{{1,2}})?)(?!\w|\.\d)[,;]?"
    rf"|[~≈]?(?P<rate>\d[\d.,]* ?(?:[x×](?! ?\d)|%|[gtp]flops?(?:/s)?|[gt]b/s)){_END}"
    r"|[(\[](?P<shape>[1-9]\d{0,17}(?:, ?[1-9]\d{0,17})*)[)\]]"
    rf"|(?P<sizes>{WHOLE.pattern}(?:(?: ?[x×*] ?|,){WHOLE.pattern})*)(?! gb(?![\w/])){_END}"
    rf"|(?P<memory>\d+ gb){_END}"
    rf"|(?P<decimal>\d+(?:\.\d+)+){_END}"
    r'|(?P<unknown>[a-z]+:(?:"[^"]*"|[^\s:/]\S*))'
    r"|[^\s(\[]+",
    re.ASCII | re.IGNORECASE,
)

UNITS = NANOSECONDS_IN | {"μs": 10**3}
UNITS |= dict.fromkeys(("millisecond", "milliseconds"), UNITS["ms"])
UNITS |= dict.fromkeys(("microsecond", "microseconds"), UNITS["us"])
TIME = re.compile(
    r"(?<![\w./-])(?P<whole>[1-9]\d{0,2}(?:,\d{3}){1,3}|\d{1,12})(?:[.,](?P<decimals>\d{1,9}))? ?"
    rf"(?P<unit>{'|'.join(UNITS)})(?![\w/-]| ?=)(?: ?± ?[\d.]+)?"
)

PUNCTUATION = "\"'“”‘’()[],;:.?!"  # noqa: RUF001
FILLER = frozenset(
    """a about achieves an and any are around as at be beats benchmark benchmarks best but by can
    claim claims could did do does fast faster fastest find for from get gets got gpu gpus had has
    have how i if in into is it its just kernel kernels latency less like long me measured more much
    my need of on only or our over paper performance please quick reports result results run running
    runs saw says see should show slow slower so some speed speedup take takes than that the their
    there they this time timing to took under using versus vs want was we were what what's when
    where which while who will with would you""".split()  # noqa: SIM905
)
"""Common words in sentences about benchmarks, which a search ignores."""

SYNONYMS: dict[str, list[str]] = {
    **{torch: [ours] for torch, ours in words.DTYPES.items()},
    **{
        typed: [word for word, others in words.HARDWARE_SPELLINGS.items() if typed in others]
        for typed in chain(*words.HARDWARE_SPELLINGS.values())
    },
    "half": ["fp16"],
    "ampere": ["sm 80", "sm 86"],
    "ada": ["sm 89"],
    "hopper": ["sm 90", "sm 90a"],
    "blackwell": ["sm 100", "sm 100a", "sm 120"],
}
"""The words that runs are indexed under, by the word that people type for them."""
RELATED = {"matmul": ["gemm"]}
"""Related words that also match, but rank below the typed word."""
