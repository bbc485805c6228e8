"""Maps values onto a chart, as percentages of its width or height."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    def __call__(self, value: float) -> float:
        if self.logarithmic:
            return round(100 * math.log(max(value, self.low) / self.low) / math.log(self.high / self.low), 2)
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def linear(values: Iterable[float | None]) -> Scale:
    """From a round number to a round number."""
    known = [value for value in values if value is not None] or [0]
    least, most = min(known), max(known)
    rough = ((most - least) or abs(most) or 1) / 4
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(least / step)
    last = max(math.ceil(most / step), first + 1)
    return Scale(first * step, last * step, [round(number * step, 10) for number in range(first, last + 1)])


def logarithmic(values: Iterable[float]) -> Scale:
    """Over whole powers of ten; anything under a ten-thousandth sits on the floor."""
    powers = [math.log10(max(value, 1e-4)) for value in values]
    first = math.floor(min(powers))
    last = max(math.ceil(max(powers)), first + 1)
    return Scale(10.0**first, 10.0**last, [10.0**power for power in range(first, last + 1)], logarithmic=True)
