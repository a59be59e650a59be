import numpy as np
import pytest
from scipy import ndimage

from stepprof.analysis.detection.levels import running_rank


@pytest.mark.parametrize("window", [3, 5])
@pytest.mark.parametrize("length", range(1, 9))
def test_a_running_rank_is_right_where_the_window_exceeds_the_array(length, window):
    """SciPy's filter for several dimensions lacks the fault of the one for a single dimension."""
    values = np.random.default_rng(length).random(length)
    expected = ndimage.rank_filter(values[None], 1, size=(1, window), mode="mirror")[0]
    assert running_rank(values, 1, window).tolist() == expected.tolist()
