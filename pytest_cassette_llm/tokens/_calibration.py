"""Making a rates file from recordings, and measuring what it gains."""

import re
from collections.abc import Hashable, Sequence

from pytest_cassette_llm.tokens._fit import fit, own_leeway
from pytest_cassette_llm.tokens._rates import (
    EDITION,
    FOLDER,
    VERSION,
    Group,
    Rates,
    RatesFile,
    read_rates,
    shipped,
)
from pytest_cassette_llm.tokens._samples import Recording, Results, Sample, estimates
from pytest_cassette_llm.tokens._usage_history import UsageHistory

_FOLDS = 5


class Calibration:
    def __init__(self, recordings: Sequence[Recording], from_priors: bool = False) -> None:
        self._recordings = recordings
        self._from_priors = from_priors
        self._start = read_rates(FOLDER / "priors.json") if from_priors else shipped()

    def fit(self, samples: Sequence[Sample]) -> RatesFile:
        if self._from_priors:
            generic, *families = self._start.groups
            return RatesFile(version=VERSION, groups=[generic, *fit(samples, [generic], families)])
        own = [
            Group(name=f"model {model}", models=f"^{re.escape(model)}$", rates={})
            for model in sorted({(sample.prompt.model or "").lower() for sample in samples})
        ]
        groups = fit(samples, self._start.groups, own, own_leeway)
        return RatesFile(version=VERSION, extends=EDITION, groups=[g for g in groups if g.rates])

    def before(self, samples: Sequence[Sample]) -> Results:
        return self._score(self._start, samples)

    def cross_validated(self, samples: Sequence[Sample]) -> Results:
        """Whole cassettes are held out, if there are enough of them, and else single calls."""
        units = [sample.recording for sample in samples]
        if len(set(units)) < _FOLDS:
            units = list(range(len(samples)))
        folds = {unit: rank % _FOLDS for rank, unit in enumerate(sorted(set(units)))}
        return self.held_out(samples, [folds[unit] for unit in units])

    def held_out(self, samples: Sequence[Sample], folds: Sequence[Hashable]) -> Results:
        """Each sample's estimate, by rates fitted without the samples of its fold."""
        results = []
        pairs = list(zip(samples, folds, strict=True))
        for held in dict.fromkeys(folds):
            rates = self.fit([sample for sample, fold in pairs if fold != held]).rates()
            results += self._score(rates, [sample for sample, fold in pairs if fold == held])
        return results

    def _score(self, rates: Rates, samples: Sequence[Sample]) -> Results:
        return list(estimates(lambda: UsageHistory(rates), self._recordings, samples))
