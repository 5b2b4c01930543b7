"""CSV and TSV."""

import csv
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

from causal_assets.corpora.grids import HEAD_ROWS, Row, find_header, grid_table, known_names, width
from causal_assets.corpora.limits import MAX_BYTES
from causal_assets.corpora.raw_table import RawTable
from causal_assets.errors import CausalError


class QuotingError(CausalError):
    """A quote that is never closed, or text after a closing one."""


def read_delimited(text: TextIO, known: Collection[str], separators: str) -> RawTable:
    """Of `separators` that fit the file equally well, the first is used."""
    csv.field_size_limit(MAX_BYTES)
    separator = max(separators, key=lambda candidate: _fit(_head(text, candidate), known))
    head = _head(text, separator)
    header = head[find_header(head, known)] if head else []
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    try:
        return grid_table(_rows(text, delimiter=separator, skipinitialspace=spaced), known, "line")
    except QuotingError:
        if separator != "\t":
            raise
    # TSV is as often written with no quoting at all, and then a prompt may begin with a quote.
    return grid_table(_rows(text, delimiter=separator, quoting=csv.QUOTE_NONE), known, "line")


def _head(text: TextIO, separator: str) -> list[list[str]]:
    text.seek(0)
    rows: list[list[str]] = []
    with suppress(csv.Error):  # reported with its line when the file is read in earnest
        rows.extend(islice(csv.reader(text, delimiter=separator), HEAD_ROWS))
    return rows


def _fit(head: list[list[str]], known: Collection[str]) -> tuple[int, ...]:
    """How well a separator does, by the surest sign first."""
    if not head:
        return ()
    header, *rows = head[find_header(head, known) :]
    names = known_names(header, known)
    even = len(header) > 1 and {len(row) for row in rows if width(row)} == {len(header)}
    return names > 1, even, names, all(width(row) <= len(header) for row in rows), width(header)


def _rows(text: TextIO, **dialect: Any) -> Iterator[Row]:
    text.seek(0)
    reader = csv.reader(text, strict=True, **dialect)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise QuotingError(
            f"the quotes of the row on line {line:,} do not pair up ({error}). "
            'Close the cell, and write a quote inside it as "".'
        ) from error
