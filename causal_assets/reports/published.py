"""The papers' own values. They are texts in tables of their own, so they cannot be taken for findings."""

import tomllib
from importlib.resources import files
from itertools import product

from causal_assets.reports.parts import Entry, Table, pivot


def beside(ours: list[Table], key: str) -> list[Table]:
    """Our table and then the published one, or neither."""
    if not ours:
        return []
    known = tomllib.loads((files("causal_assets") / "data" / "published.toml").read_text(encoding="utf-8"))
    table = known[key]
    stubs = tuple(table["stubs"])
    columns = [sum(map(tuple, levels), ()) for levels in product(*table["columns"])]
    entries = (
        Entry(tuple(row[: len(stubs)]), column, value)
        for row in table["rows"]
        for column, value in zip(columns, row[len(stubs)].split(), strict=True)
    )
    note = f"Source: “{known['papers'][table['paper']]}”. Not measured here. {table['note']}"
    return ours + pivot(f"{key}-published", f"{table['title']}, as published", note, stubs, entries, published=True)
