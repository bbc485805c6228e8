"""95% intervals by Student's t."""

import numpy as np

from appliance.stats.bradley_terry import Matrix

LEVEL = 0.05


def critical_t(counts: Matrix) -> Matrix:
    """Returns Student's t for each sample size, or NaN for a size of one."""
    from scipy.special import stdtrit  # it takes a fifth of a second to load, and many commands never get here

    distinct, places = np.unique(counts, return_inverse=True)
    return np.asarray(stdtrit(np.where(distinct > 1, distinct - 1, np.nan), 1 - LEVEL / 2)[places])
