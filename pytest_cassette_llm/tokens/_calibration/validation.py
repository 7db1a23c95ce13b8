"""Make a rates file from recordings, and measure what it gains on calls that it never saw."""

import re
from collections.abc import Hashable, Sequence

import msgspec

from pytest_cassette_llm.tokens._calibration.regression import fit, misfit, own_leeway
from pytest_cassette_llm.tokens._calibration.samples import Recording, Results, Sample, estimates
from pytest_cassette_llm.tokens._estimators.usage_history import UsageHistory
from pytest_cassette_llm.tokens._features.text_tables import table_names
from pytest_cassette_llm.tokens._rates import (
    EDITION,
    FOLDER,
    VERSION,
    Group,
    Rates,
    RatesFile,
    Tokenizers,
    read_rates,
    shipped,
)

_FOLDS = 5
_CALLS_TO_TRY_TABLES_ON = 60


class Calibration:
    """This fits and scores rates for a set of recordings.

    By default it fits each model apart, starting from the shipped rates. With `from_priors` it fits
    every family afresh, which is how a shipped edition is made.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        from_priors: bool = False,
        tokenizers: Tokenizers | None = None,
    ) -> None:
        self._tokenizers = tokenizers
        self._recordings = recordings
        self._from_priors = from_priors
        self._start = read_rates(FOLDER / "priors.json") if from_priors else shipped()

    def fit(self, samples: Sequence[Sample]) -> RatesFile:
        """Return the rates file that best explains `samples`."""
        if self._from_priors:
            generic, *families = self._start.groups
            fitted = fit(samples, [generic], families, tokenizers=self._tokenizers)
            return RatesFile(version=VERSION, groups=[generic, *fitted])
        models = sorted({(sample.model or "").lower() for sample in samples})
        own = [self._group_for(model, samples) for model in models]
        groups = fit(samples, self._start.groups, own, own_leeway)
        changed = [group for group in groups if group.rates or group.style]
        return RatesFile(version=VERSION, extends=EDITION, groups=changed)

    def _group_for(self, model: str, samples: Sequence[Sample]) -> Group:
        """Return a model's group. An unknown model gets the text table that fits its calls best."""
        group = Group(name=f"model {model}", models=f"^{re.escape(model)}$", rates={})
        own = [sample for sample in samples if (sample.model or "").lower() == model]
        if len(own) < _FOLDS or self._start.of(model, own[0].prompt.protocol).known:
            return group
        trial = own[:_CALLS_TO_TRY_TABLES_ON]

        def misfit_of(candidate: Group) -> float:
            fitted = fit(trial, self._start.groups, [candidate], own_leeway)
            return misfit(trial, Rates(self._start.groups + fitted, EDITION))

        # The group as it is comes first, so that it wins a tie.
        others = [msgspec.structs.replace(group, style={"text": name}) for name in table_names()]
        return min([group, *others], key=misfit_of)

    def before(self, samples: Sequence[Sample]) -> Results:
        """Return each sample's estimate by the rates that the fit starts from."""
        return self._score(self._start, samples)

    def cross_validated(self, samples: Sequence[Sample]) -> Results:
        """Return each sample's estimate by rates that were fitted without it."""
        # The calls of one cassette are much alike, so whole cassettes are held out if possible.
        units = [sample.recording for sample in samples]
        if len(set(units)) < _FOLDS:
            units = list(range(len(samples)))
        folds = {unit: rank % _FOLDS for rank, unit in enumerate(sorted(set(units)))}
        return self.held_out(samples, [folds[unit] for unit in units])

    def held_out(self, samples: Sequence[Sample], folds: Sequence[Hashable]) -> Results:
        """Return each sample's estimate by rates fitted without the samples of its fold."""
        results = []
        pairs = list(zip(samples, folds, strict=True))
        for held in dict.fromkeys(folds):
            rates = self.fit([sample for sample, fold in pairs if fold != held]).rates()
            results += self._score(rates, [sample for sample, fold in pairs if fold == held])
        return results

    def _score(self, rates: Rates, samples: Sequence[Sample]) -> Results:
        return list(estimates(lambda: UsageHistory(rates), self._recordings, samples))
