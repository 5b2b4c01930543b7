"""Imports run one way."""

import ast
from pathlib import Path

import causal_assets

ROOT = Path(causal_assets.__file__).parent
MIDDLE = ("corpora", "engine", "methods", "judges", "store")
HEIGHTS = {
    **dict.fromkeys(MIDDLE, 1),
    **dict.fromkeys(("studies", "reports", "provenance"), 2),
    **dict.fromkeys(("assets", "definitions"), 3),
    **dict.fromkeys(("api", "__init__"), 4),
}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        assert not any(name.startswith("causal_cli") for name in names), path
        yield from (name.split(".")[1] for name in names if name.startswith("causal_assets."))


def test_no_module_imports_from_above_or_across_the_middle():
    edges = {
        (path.relative_to(ROOT).parts[0].removesuffix(".py"), part, path.name)
        for path in ROOT.rglob("*.py")
        for part in imported_parts(path)
    }
    assert ("studies", "store", "subject.py") in edges
    upwards = {edge for edge in edges if HEIGHTS.get(edge[1], 0) > HEIGHTS.get(edge[0], 0)}
    across = {edge for edge in edges if edge[0] != edge[1] and {edge[0], edge[1]} <= set(MIDDLE)}
    assert not upwards | across
    assert not {edge for edge in edges if edge[:2] == ("engine", "spec")}
