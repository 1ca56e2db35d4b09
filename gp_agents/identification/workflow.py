"""From a log to a validated model."""

from typing import Any

import numpy as np

from gp_agents.identification.identify import identify, identify_arx
from gp_agents.identification.model import Model
from gp_agents.identification.validation import Validation, validate
from gp_agents.logs.log import PlantLog

HELD_BACK = 0.25


def fit_and_validate(
    log: PlantLog,
    test: PlantLog | None = None,
    *,
    y_lags: int | None = None,
    u_lags: int | None = None,
    delay: int | None = None,
    dt: float | None = None,
    progress: bool = False,
) -> tuple[Model, Validation]:
    """A model of the whole log, and how the method does beside ARX on rows that it did not fit.

    Those are `test`'s, or else the log's last quarter, scored by a fit to the rest.
    """
    lags: dict[str, Any] = {"y_lags": y_lags, "u_lags": u_lags, "delay": delay}
    if test and test.dt and log.dt and not np.isclose(test.dt, log.dt, rtol=0.05, atol=0):
        raise ValueError(f"the log has dt = {log.dt:g}, but the validation data {test.dt:g}")

    def fitted(rows: slice) -> Model:
        return identify(
            log.u[rows], log.y[rows], **lags, dt=log.dt if dt is None else dt,
            u_names=log.u_names, y_names=log.y_names, progress=progress,
        )  # fmt: skip

    model = scored = fitted(slice(None))
    split, given = len(log.y), 50
    if test is None:
        split = int(len(log.y) * (1 - HELD_BACK))
        given = min(given, split, len(log.y) - split)
        try:
            scored = fitted(slice(split))
        except ValueError as error:
            raise ValueError(f"with the last quarter held back for validation, {error}") from None
        u, y = log.u[split - given :], log.y[split - given :]
    else:
        u, y = test.u, test.y
    baseline = identify_arx(log.u[:split], log.y[:split], **lags)
    return model, validate({"GP": scored, "ARX": baseline}, u, y, given=given)
