import copy
import gc
import pickle
from pathlib import Path

import numba
import numpy as np
import pytest

from gp_agents.bundle import Bundle
from gp_agents.dynamics import simulation


class Part(Bundle):
    records: np.ndarray
    shift: int

    def weighed(self, i):
        return self.records[i].weight + self.shift


class Whole(Bundle):
    matrix: np.ndarray
    part: Part
    out: np.ndarray


@numba.njit
def weigh_rows(whole):
    for i in range(len(whole.out)):
        whole.out[i] = whole.part.weighed(i) * whole.matrix[i, -1]
    return whole.part


def test_compiled_code_reads_and_writes_the_fields_and_calls_the_methods():
    records = np.array([(9.0, 1.0), (9.0, 2.0)], [("other", float), ("weight", float)])
    whole = Whole(np.arange(6.0).reshape(2, 3), Part(records, -5), out=np.zeros(2))
    gc.collect()  # the bundle alone keeps its arrays alive
    assert weigh_rows(whole) is whole.part
    assert whole.out.tolist() == [-4 * 2, -3 * 5]
    records["weight"] = 6.0
    weigh_rows(whole)
    assert whole.out.tolist() == [2, 5]


def test_what_would_leave_a_wrong_address_is_refused():
    part, frozen = Part(np.zeros(2), 1), np.zeros(2)
    frozen.flags.writeable = False
    for array in np.zeros(4)[::2], np.zeros((2, 3)).T, frozen:
        with pytest.raises(ValueError, match="C-ordered and writable"):
            Part(array, 1)
    for duplicate in copy.copy, copy.deepcopy, pickle.dumps:
        with pytest.raises(TypeError, match="cannot be copied"):
            duplicate(part)
    with pytest.raises(AttributeError):
        part.records = np.zeros(3)


def test_a_float_field_is_refused_not_truncated():
    with pytest.raises(TypeError, match="shift must be an array, an integer or a bundle"):
        Part(np.zeros(2), 0.5)


def test_methods_of_one_name_take_as_many_arguments():
    with pytest.raises(TypeError, match="weighed must take 2 arguments"):

        class Other(Bundle):
            def weighed(self):
                return 0.0


def test_a_users_equations_are_never_stale_and_stay_out_of_our_cache():
    for gain in 2.0, 3.0:  # as when a notebook's cell is edited and run again

        class UsersEquations(Bundle):
            held: np.ndarray

            def load(self, weights):
                self.held[0] = gain * weights[0]  # noqa: B023

        equations = UsersEquations(np.zeros(1))
        simulation._load(equations, np.ones(1))
        assert equations.held[0] == gain
    indices = Path(simulation._load.stats.cache_path).glob("*.nbi")
    assert not [path for path in indices if b"UsersEquations" in path.read_bytes()]
