"""One self-contained HTML page for a comparison."""

import base64
import io
import json

import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from gp_agents.evaluation import plots, tables
from gp_agents.evaluation.scores import Scores

_FIGURES = (
    (plots.sample_efficiency, "Error against samples", "Median and range over training seeds."),
    (plots.tracking, "Tracking and inputs", "Median and 5 to 95% band; the reference is dashed."),
    (plots.step_cost, "Cost of a step", "Median over runs."),
    (plots.learnt_functions, "Learnt f and g", "y⁺ = f + g·u after the first run, ± 2 deviations."),
)


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return base64.b64encode(buffer.getvalue()).decode()


def html(results: Scores, summary: pd.DataFrame, improvement: pd.DataFrame) -> str:
    sections, failures = [], results.failures()
    for env in results.envs:
        drawn = ((draw(results, env), title, caption) for draw, title, caption in _FIGURES)
        pairs = improvement[improvement.env == env].itertuples()
        sections.append(
            {
                "env": env,
                "table": tables.readable(summary[summary.env == env]),
                "failures": list(failures[failures.env == env].itertuples()),
                "chances": {(pair.agent, pair.rival): pair for pair in pairs},
                "figures": [(_png(figure), *words) for figure, *words in drawn if figure],
            }
        )
    templates = Environment(loader=PackageLoader("gp_agents.evaluation", "."), autoescape=True)
    return templates.get_template("report.html").render(
        sections=sections,
        agents=results.agents,
        config=results.config,
        config_text=json.dumps(results.config, indent=1),
    )
