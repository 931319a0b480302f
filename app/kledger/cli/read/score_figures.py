"""A score's figures: how the commands ask for them, and write them as text."""

from kledger_domain.digests import Json
from kledger_domain.units import times

FRAGMENTS = """
fragment scored on Scored {
  name sample samples problems hardware speedupsOver terms baseline baselines withoutBaseline
  notChecked notes notGeneral noOwnKernel notProfiled
  claimed { ...figures } unflagged { ...figures } confirmed { ...figures }
  leftOut { ingestedBy runs host }
}
fragment figures on ScoreFigures {
  compiled correct fastP { p share atMost } fastWithOwnKernel { share atMost } passAtK { k share }
  speedupCount meanSpeedup geometricMeanSpeedup medianSpeedup
}"""
WAYS = {"claimed": "Claimed", "unflagged": "Without flagged", "confirmed": "Confirmed"}
_AVERAGES = {
    "mean": "meanSpeedup",
    "geometric mean": "geometricMeanSpeedup",
    "median": "medianSpeedup",
}


def cells_of(score: Json) -> list[list[str]]:
    """A row for each of a score's figures: its name, and its value in each of the `WAYS`."""
    columns = [figures_as_text(score[way]) for way in WAYS]
    return [[row, *(column[row] for column in columns)] for row in columns[0]]


def figures_as_text(figures: Json) -> dict[str, str]:
    """Each figure of one way, by its name."""
    cells = {name: f"{figures[name]:.1%}" for name in ("compiled", "correct")}
    cells |= {f"fast_{fast['p']:g}": share_text(fast) for fast in figures["fastP"]}
    cells["faster with its own kernel"] = share_text(figures["fastWithOwnKernel"])
    if len(figures["passAtK"]) > 1:
        cells |= {f"pass@{one['k']}": f"{one['share']:.1%}" for one in figures["passAtK"]}
    cells |= {f"{name} speed-up": ratio_text(figures[key]) for name, key in _AVERAGES.items()}
    return cells | {"problems averaged": str(figures["speedupCount"])}


def share_text(fast: Json) -> str:
    """A `FastP`'s share, with its upper bound if that is higher."""
    share, most = fast["share"], fast["atMost"]
    known = "unknown" if share is None else f"{share:.1%}"
    return known if share == most else f"{known} (at most {most:.1%})"


def ratio_text(ratio: float | None) -> str:
    """A speed-up, which may be unknown."""
    return "unknown" if ratio is None else times(ratio)
