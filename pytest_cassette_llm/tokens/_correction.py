"""How the provider's counts for a conversation's messages compare with their sizes."""

import msgspec

UNEXPLAINED = 1.5
"""A first count this many times its size holds a fixed cost that we weren't shown."""


class Correction(msgspec.Struct, frozen=True):
    # Both start above zero, so that a few short messages move the factor little.
    counted: float = 50.0
    sized: float = 50.0

    @property
    def factor(self) -> float:
        return self.counted / self.sized

    def after_first(self, counted: float, sized: float, fixed: float) -> "Correction":
        """A first count mixes in the fixed cost, so it teaches only as far as messages fill it."""
        if not sized or not 0.5 < (ratio := counted / (sized + fixed)) < UNEXPLAINED:
            return self
        weight = sized * (sized / (sized + fixed)) ** 2
        return self.after(ratio * weight, weight)

    def after(self, counted: float, sized: float) -> "Correction":
        if counted <= 0 or sized <= 0:
            return self
        return Correction(self.counted + counted, self.sized + sized)
