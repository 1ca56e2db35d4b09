"""Imports run one way, and never in a circle."""

import ast
import graphlib
from pathlib import Path

import pytest

import gp_agents

ROOT = Path(__file__).parents[1]
LAYERS = ["logs", "gp", "dynamics", "estimation", "identification", "controllers", "baselines"]
LAYERS += ["files", "device", "evaluation", "cli"]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in sorted(ROOT.glob("gp_*/**/*.py"))
}
# Those that import by a name known only as they run: a public name, an extra, or a user's code.
MAY_IMPORT_BY_NAME = {"gp_agents", "gp_agents.extras"}
MAY_IMPORT_BY_NAME |= {"gp_agents.evaluation.entries", "gp_agents.evaluation.packing"}


def names_in(source):
    """All that it imports, in a function or for type checking too, or names in a dotted string."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "relative imports would escape this check"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            name = node.value.partition(":")[0]
            if "." in name and name in MODULES:
                yield name


def modules_in(source):
    homes = (name if name in MODULES else name.rpartition(".")[0] for name in names_in(source))
    return set(homes) & set(MODULES)


IMPORTS = {module: modules_in(path.read_bytes()) for module, path in MODULES.items()}
IMPORTS["gp_agents"] |= {f"gp_agents.{home}" for home in gp_agents._HOMES.values()}


def rank(module):
    """gp_envs comes first, then the plain modules of gp_agents, then its folders in order."""
    package, *inside = module.split(".")
    if package == "gp_envs":
        return -2
    if not inside:  # the public names, which only the command may use
        return LAYERS.index("cli")
    is_folder = (ROOT / package / inside[0] / "__init__.py").exists()
    return LAYERS.index(inside[0]) if is_folder else -1


def test_a_module_imports_only_from_its_own_layer_and_those_before():
    pairs = ((module, other) for module, others in IMPORTS.items() for other in others)
    assert not [(module, other) for module, other in pairs if rank(other) > rank(module)]


def test_there_is_no_import_circle():
    # The sort raises a CycleError that lists the circle.
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(MODULES)


def test_no_other_module_imports_by_a_computed_name():
    calls = b"import_module", b"__import__", b"resolve_name"
    found = {name for name, path in MODULES.items() if any(c in path.read_bytes() for c in calls)}
    assert found == MAY_IMPORT_BY_NAME


@pytest.mark.parametrize(
    "source",
    [
        "def later():\n    from gp_envs import env",
        "if TYPE_CHECKING:\n    from gp_envs.env import TrackingEnv",
        "entry_point = 'gp_envs.env:TrackingEnv'",
    ],
)
def test_hidden_imports_are_seen(source):
    assert modules_in(source) == {"gp_envs.env"}
