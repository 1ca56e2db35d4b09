"""Makes a `Model` of a fit."""

import numpy as np

from gp_agents.arrays import Records
from gp_agents.identification.dataset import Dataset
from gp_agents.identification.fitting import Fit
from gp_agents.identification.model import ANCHORS, Model
from gp_agents.identification.rows import Rows, thinned


def assembled(data: Dataset, rows: Rows, fit: Fit, sensors: Records, method: str) -> Model:
    edge = [*rows.x.argmin(axis=0), *rows.x.argmax(axis=0)]  # of the trained region
    return Model(
        dynamics=fit.dynamics,
        weights=fit.weights,
        cov=fit.cov,
        sensors=sensors,
        anchors=rows.x[np.union1d(thinned(len(rows), ANCHORS), edge)],
        u_scale=data.u_scale,
        y_scale=data.y_scale,
        n_d=data.n_d,
        dt=data.dt,
        u_names=data.u_names,
        y_names=data.y_names,
        method=method,
        notes=tuple(data.notes),
    )
