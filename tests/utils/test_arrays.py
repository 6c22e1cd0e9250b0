import numpy as np
import pytest

from perfgrove.utils.arrays import Groups


def test_combine_computes_median_and_skips_nan():
    groups = Groups(np.array([5, 2, 5, 5, 2, 2, 9]))
    values = np.array([1, 4, 100, 2, np.nan, 6, np.nan])
    np.testing.assert_array_equal(groups.combine(values, "median"), [5, 2, np.nan])


@pytest.mark.parametrize("keys", [[0, 0], [0, 1]])
def test_combine_rejects_unknown_aggregation(keys):
    with pytest.raises(ValueError, match="not 'mode'"):
        Groups(np.array(keys)).combine(np.ones(2), "mode")
