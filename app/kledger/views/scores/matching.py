"""Which problems two evaluations have in common, since a number may name different problems."""

from collections import Counter

from kledger.views.scores.view import ScoreView


class Matching:
    """Two evaluations' results, matched by level and number unless their references differ."""

    def __init__(self, first: ScoreView, second: ScoreView) -> None:
        self.ours, self.theirs = ours, theirs = first.by_place, second.by_place
        both = ours.keys() & theirs.keys()
        self.differing = {at for at in both if ours[at].has_other_reference(theirs[at])}
        self.shared = both - self.differing
        """The places where both have a result, and it may be for the same problem."""
        shared, differing = (Counter(at[0] for at in ats) for ats in (self.shared, self.differing))
        self.other_versions = {level for level in differing if differing[level] > shared[level]}
        """The levels at which most references differ."""
        self.one_sided = {
            at for at in ours.keys() ^ theirs.keys() if at[0] not in self.other_versions
        }
        """The places where a missing result counts as a failure at the other's problem."""
        self.unmatched = sum(
            level.problems - shared[level.number] - differing[level.number]
            for level in first.scope
            if level.number in self.other_versions
        )
        """How many problems of the `other_versions` lack a result from either."""
