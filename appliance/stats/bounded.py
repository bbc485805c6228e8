"""A 95% interval for the mean of values between known limits, which holds for any number of them."""

from collections.abc import Sequence

import numpy as np

from appliance.stats.student import LEVEL


def bounded_interval(values: Sequence[float], lowest: float, highest: float) -> tuple[float, float] | None:
    """Returns an interval for the mean that holds even without spread, as for a few grades that are all 100.

    Each end allows for one more value, at that end's limit (Gaffke's bound, with a beta distribution of the same
    mean and variance in place of its simulation). For values at the limits alone, this is Clopper and Pearson's.
    """
    if not values:
        return None
    shares, span = (np.asarray(values, float) - lowest) / (highest - lowest), highest - lowest
    return lowest + span * _lower_end(shares.tolist()), highest - span * _lower_end((1 - shares).tolist())


def unseen_share(count: int) -> float:
    """Returns the upper bound on the share of an outcome that never occurred in `count` cases."""
    return float(1 - (LEVEL / 2) ** (1 / count))


def _lower_end(shares: list[float]) -> float:
    from scipy.special import betaincinv  # it takes a fifth of a second to load

    padded = np.array([*shares, 0.0])
    mean, variance = padded.mean(), padded.var() / (len(padded) + 1)
    if mean < 1e-9:
        return 0.0
    weight = mean * (1 - mean) / variance - 1
    return float(betaincinv(mean * weight, (1 - mean) * weight, LEVEL / 2))
