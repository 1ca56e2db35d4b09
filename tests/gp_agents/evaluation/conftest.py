import numpy as np
import pandas as pd
import pytest

TIMES = ["step_seconds", "training_seconds"]


@pytest.fixture
def assert_same():
    """Two results agree in every bit but the times."""

    def check(ours, theirs):
        pd.testing.assert_frame_equal(
            ours.runs.drop(columns=TIMES), theirs.runs.drop(columns=TIMES), check_exact=True
        )
        pd.testing.assert_frame_equal(ours.curves, theirs.curves, check_exact=True)
        for pair, arrays in ours.trajectories.items():
            np.testing.assert_array_equal(arrays["y"], theirs.trajectories[pair]["y"])

    return check
