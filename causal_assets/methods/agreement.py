"""How far a judge's yes and no agree with a file's labels."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


def _share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


@dataclass(frozen=True)
class Agreement:
    """A confusion table. A figure whose denominator is zero is None, not zero."""

    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int

    @property
    def n(self) -> int:
        return self.true_positives + self.false_positives + self.false_negatives + self.true_negatives

    @property
    def accuracy(self) -> float | None:
        return _share(self.true_positives + self.true_negatives, self.n)

    @property
    def precision(self) -> float | None:
        return _share(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float | None:
        return _share(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def kappa(self) -> float | None:
        """Cohen's: the share of the agreement beyond chance that was reached."""
        true, said = self.true_positives + self.false_negatives, self.true_positives + self.false_positives
        chance = true * said + (self.n - true) * (self.n - said)  # times n squared
        return _share(self.n * (self.true_positives + self.true_negatives) - chance, self.n**2 - chance)


def agreement(truth: Iterable[bool], judged: Iterable[bool]) -> Agreement:
    counts = Counter(zip(truth, judged, strict=True))
    return Agreement(counts[True, True], counts[False, True], counts[True, False], counts[False, False])
