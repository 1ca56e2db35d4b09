"""Imports run one way."""

import ast
from pathlib import Path

import pytest

import gp_agents

ROOT = Path(__file__).parents[1]
LAYERS = ["logs", "gp", "models", "controllers", "baselines", "evaluation", "cli"]
SOURCES = [path.relative_to(ROOT) for path in sorted(ROOT.glob("gp_*/**/*.py"))]


def rank(parts):
    """gp_envs comes first, then the plain modules of gp_agents, then its folders in order."""
    if parts[0] != "gp_agents":
        return -2
    name = parts[1] if len(parts) > 1 else "evaluation"  # the package's public names
    name = gp_agents._HOMES.get(name, name).partition(".")[0]
    return LAYERS.index(name) if name in LAYERS else -1


@pytest.mark.parametrize(
    "path", [p for p in SOURCES if p != Path("gp_agents/__init__.py")], ids=str
)
def test_a_module_imports_only_from_its_own_layer_and_those_before(path):
    imported = []
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports would escape this check"
            imported += [f"{node.module}.{alias.name}" for alias in node.names]
    assert not [name for name in imported if rank(name.split(".")) > rank(path.parts)]
