import pytest

from kledger_domain.evidence.names import mentions
from kledger_domain.kernelbench.descriptions import description_of
from kledger_domain.units import duration_with_interval, field_words


@pytest.mark.parametrize(
    ("ns", "half", "text"),
    [
        (29.4e6, 80_750, "29.4 ms ±0.08"),
        (2.02e9, 3.1e6, "2.02 s ±0.003"),
        (413e3, 148_040, "413 µs ±148"),
        (460e3, 5920, "460 µs ±5.9"),
        (9.01e6, 719, "9.01 ms ±0.0007"),
        (9.01e6, 997, "9.01 ms ±0.001"),
        (1e6, 330_000, "1.00 ms ±0.33"),
        (2.02e9, 120, "2.02 s ±120 ns"),
        (1e6, 0, "1.00 ms"),
    ],
)
def test_an_interval_has_the_digits_that_matter_and_is_never_zero(ns, half, text):
    assert duration_with_interval(ns, (ns - half, ns + half)) == text


def test_a_lopsided_interval_is_given_by_its_ends():
    assert duration_with_interval(242e3, (172e3, 1356e3)) == "242 µs (172 µs to 1.36 ms)"
    assert duration_with_interval(351e3, (267e3, 769e3)) == "351 µs (267 µs to 769 µs)"
    assert duration_with_interval(100e3, (99.9e3, 100.9e3)) == "100 µs ±0.5"


def test_fields_are_written_as_words():
    fields = ("software.operatingSystem", "libraries.cuDNN", "settings.v1.2")
    assert [field_words(field) for field in fields] == [
        *("software operating system", "libraries cuDNN", "settings v1.2")
    ]


def test_a_title_mentions_a_name_only_as_a_whole_part():
    assert mentions("ReLU · a.b sample 3", "a.b") and mentions("paper", "paper")
    assert not mentions("ReLU · level_1_sample_0.py", "sample") and not mentions("v10", "v1")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('class Model:\n "Simple model that adds.\\n\\nArgs: x"', "Adds."),
        (
            'class Model:\n def f(s):\n  "Pools\\n:param x: y"\n  F.relu(torch.sum(s.g()))',
            "Pools. Uses relu, sum.",
        ),
        ("class Model: pass\ndef get_inputs(): torch.softmax(x)", ""),
    ],
)
def test_a_module_is_described_by_its_docstring_and_operators(source, text):
    assert description_of(source.encode()) == text
