"""The order in which models are tried."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.signal import fftconvolve

from gp_agents.gp.families import KernelChoice, scaled_kernel
from gp_agents.identification import arx, delays
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import LONGEST_RUN
from gp_agents.identification.rows import spread_out
from gp_agents.identification.search.candidates import LaggedSearch
from gp_agents.identification.search.growth import Growth
from gp_agents.identification.search.retiming import retimed
from gp_agents.identification.search.selection import Selection
from gp_envs.checks import Array

_SEARCH_VALUES = 8000  # rows times outputs on which models are compared, unless the plant is slow
_MEMORIES = 40  # of the outputs, which those rows must span
_WORK_A_VALUE, _MOST_WORK = 2e7, 5e10  # multiplications in the growth of state-space models
_READ_LAGS = 3  # of each signal, from which a state-space model's state is guessed
_LEAST_ROWS = 100  # for hidden states


def _memory(y: Array) -> int:
    """The samples after which the slowest output has lost half its correlation with itself."""
    centred = y - y.mean(axis=0)
    products = fftconvolve(centred, centred[::-1], axes=0)[len(y) - 1 :]
    return int(np.argmax(products <= products[0] / 2, axis=0).max())


def searched(
    data: Dataset, given: arx.GivenLags, kernel: KernelChoice, *, in_loop: bool,
    hidden_states: bool, tick: Callable[[], Any] = lambda: None,
) -> Selection:  # fmt: skip
    """`tick` follows each trial.

    A fit `in_loop` must be quick, so it tries no observer. Nor is it challenged on other inputs:
    its loop corrects it at every sample.
    """
    given.least(data)
    scan = delays.scan(data, given.delay)
    choices = arx.lags_to_try(data, scan, given)
    choices = [lags for lags in retimed(data, scan, given) if lags not in choices] + choices
    # A step test tries no kernel, but a wrong one is refused all the same.
    scaled_kernel(kernel, choices[0].of_channels(data.y_scale, data.u_scale), 1.0, 1.0)
    read_lags = choices[-1]._replace(y_lags=_READ_LAGS, u_lags=_READ_LAGS - 1)
    hidden_states &= not data.few_moves and len(data.usable(read_lags.history)) >= _LEAST_ROWS
    index = data.usable(max(lags.history for lags in choices + [read_lags] * hidden_states))
    quick, slow = _SEARCH_VALUES // data.n_y, _MEMORIES * _memory(data.y[index])
    most = int(np.clip(slow, quick, LONGEST_RUN // data.n_y))
    index = spread_out(index, most, 4 if slow < quick else 1)

    selection = Selection(data, index, tick)
    lagged = LaggedSearch(data, selection, kernel, scan.pole, observers=not in_loop)
    for lags in choices:
        lagged.try_linear(data.rows(lags, index))
    if not in_loop:
        selection.set_reach()
    if data.few_moves:
        return selection
    lagged.try_curved()
    sources = [] if selection.unstable else [lagged.free[choices[-1]]]
    if not in_loop and selection.wants_observer:
        sources.append(lagged.corrected[choices[-1]])
    work = min(_WORK_A_VALUE * len(index) * data.n_y, _MOST_WORK)
    for source in sources if hidden_states else ():
        rows = data.rows(read_lags, index)
        Growth(selection, source, rows, work / len(sources), given.delay is None).grow()
    return selection
