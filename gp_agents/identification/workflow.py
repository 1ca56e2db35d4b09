"""From logs to a model, and to figures that hold for that model.

With a second log, the one model is scored on it. Otherwise a fit to the first three quarters is
scored on the last. A fit to all the rows should be better, but nothing is left to check it on, so
it is kept only if it does about as well as the checked one, on those rows and on the whole log.
"""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gp_agents.identification.checks.screening import screened
from gp_agents.identification.describing.operating import kind_of
from gp_agents.identification.describing.summary import Summary
from gp_agents.identification.identify import identify, identify_arx
from gp_agents.identification.model import Model
from gp_agents.identification.rows import apart, disturbed_log
from gp_agents.identification.validation import GIVEN, Validation, longest_history, rms, validate
from gp_agents.logs.log import PlantLog
from gp_envs.checks import Array

HELD_BACK = 0.25
_WORSE = 1.25  # times the error: more than two good fits to much the same rows differ by
_NO_MATTER = 1e-3  # half-ranges of error, below which the ratio is rounding's
_DT_TOLERANCE = 0.05


class Checked(NamedTuple):
    """The model to save, which is the first in `validation`, and what to know about its figures."""

    model: Model
    validation: Validation
    findings: list[str]

    @property
    def summary(self) -> Summary:
        return next(iter(self.validation.summaries.values()))


def _sample_time(logs: Sequence[PlantLog]) -> float | None:
    known = [log.dt for log in logs if log.dt]
    for other in known[1:]:
        if not np.isclose(other, known[0], rtol=_DT_TOLERANCE, atol=0):
            raise ValueError(f"one log has dt = {known[0]:g}, but another {other:g}")
    return known[0] if known else None


def fit_and_validate(
    logs: Sequence[PlantLog],
    test: PlantLog | None = None,
    *,
    dt: float | None = None,
    progress: bool = False,
    **lags: Any,
) -> Checked:
    """A model of the logs, which are runs of one plant, checked beside ARX. `lags` are for both."""
    logged_dt = _sample_time([*logs, test] if test else logs)
    first = logs[0]
    d = None if first.d is None else [log.d for log in logs]
    u, y, n_d = disturbed_log([log.u for log in logs], [log.y for log in logs], d)
    names = {"u_names": first.u_names, "y_names": first.y_names, "d_names": first.d_names}
    options = {"dt": logged_dt if dt is None else dt, "progress": progress, **names, **lags}

    def fitted(rows: int) -> Model:
        return _quietly(identify, u[:rows], y[:rows], n_d, **options)

    def baseline(rows: int) -> Model:
        return _quietly(identify_arx, u[:rows], y[:rows], n_d, **lags)

    # Each fit screens its own rows, so that its notes say what was done to them.
    if test is None:
        clean_u, clean_y, repairs = screened(
            u, y, first.u_names + first.d_names, first.y_names, n_d
        )
        checked = _checked_on_last_rows(fitted, baseline, clean_u, clean_y, n_d)
        checked.findings.extend(f"Note: {n}" for n in repairs if n not in checked.model.notes)
        return checked
    test_u, test_y, test_n_d = disturbed_log(test.u, test.y, test.d)
    test_u, test_y, repairs = screened(
        test_u, test_y, test.u_names + test.d_names, test.y_names, test_n_d
    )
    model = fitted(len(y))
    validation = _validated(
        {kind_of(model): model, "ARX": baseline(len(y))}, test_u, test_y, test_n_d
    )
    findings = ["The figures are for the validation data."]
    findings += [f"In those, {repair}" for repair in repairs]
    return Checked(model, validation, findings + validation.findings())


def _quietly(
    method: Callable[..., Model], inputs: Array, y: Array, n_d: int, **options: Any
) -> Model:
    """A fit warns of its notes, which the summary of the model that is kept gives once."""
    u, d = apart(inputs, n_d)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return method(u, y, d=d, **options)


def _validated(
    models: dict[str, Model], inputs: Array, y: Array, n_d: int, **options: int
) -> Validation:
    u, d = apart(inputs, n_d)
    return validate(models, u, y, d=d, **options)


def _checked_on_last_rows(
    fitted: Callable[[int], Model], baseline: Callable[[int], Model], u: Array, y: Array, n_d: int
) -> Checked:
    whole, split = fitted(len(y)), int(len(y) * (1 - HELD_BACK))
    whole_name = f"{kind_of(whole)}, all rows"
    try:
        part = fitted(split)
        part_name = f"{kind_of(part)}, first 3/4"
        models = {whole_name: whole, part_name: part, "ARX, first 3/4": baseline(split)}
        start = max(split - GIVEN - longest_history(*models.values()), 0)
        validation = _validated(models, u[start:], y[start:], n_d, first=split - start)
    except ValueError as refusal:
        models = {whole_name: whole, "ARX, all rows": baseline(len(y))}
        validation = _validated(models, u, y, n_d, given=1)
        opening = (
            "NOT VALIDATED: the figures are for the rows that were fitted, and flatter the model. "
            f"Log a second test for --validate. With the last quarter held back, {refusal}"
        )
        return Checked(whole, validation, [opening, *validation.findings()])

    findings = [f"The figures are for the last quarter, which '{part_name}' has not seen."]
    doubts = validation.findings(part_name)
    stable = [validation.stability(part_name, j) == "stable" for j in range(part.n_y)]
    everywhere = _validated({whole_name: whole, part_name: part}, u, y, n_d)
    for rows, scores in ("the last quarter", validation), ("the whole log", everywhere):
        # The free run is the sterner test, where it means something.
        errors = (map(rms, scores.errors(name)) for name in (whole_name, part_name))
        new, old = (np.where(stable, free, one) for one, free in errors)
        excess = new / (old + _NO_MATTER * whole.y_scale[1])
        if excess.max() > _WORSE:
            j = np.argmax(excess)
            findings.append(
                f"That model is the one kept. A fit to all rows did worse on {rows}: an RMSE of "
                f"{new[j]:.3g} for {old[j]:.3g} in {validation.names[j]}."
            )
            others = {name: model for name, model in models.items() if name != whole_name}
            predictions = {name: validation.predictions[name] for name in others}
            kept = replace(validation, models=others, predictions=predictions)
            return Checked(part, kept, findings + doubts)
    findings.append(
        f"The model kept is '{whole_name}', which is no worse there or on the whole log. "
        "It has seen those rows, so its own figures flatter it."
    )
    own = validation.findings()
    unseen = [f"Fitted without the last quarter: {doubt}" for doubt in doubts if doubt not in own]
    return Checked(whole, validation, findings + own + unseen)
