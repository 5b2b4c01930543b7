"""Excel workbooks."""

import re
import warnings
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from causal_assets.corpora.grids import HEAD_ROWS, Row, grid_table, known_names, width
from causal_assets.corpora.limits import check_bytes
from causal_assets.corpora.raw_table import RawTable, as_text, name_key
from causal_assets.errors import CausalError, suggestion

_CELL_REFERENCE = re.compile(r"\b[A-Z]{1,3}\$?\d+\b|\[@")
_LINE_END = re.compile(r"(?:_x000D_|\r)\n?")


def read_workbook(path: Path, known: Collection[str], sheet: str | None) -> RawTable:
    try:
        with ZipFile(path) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()))
        # openpyxl warns of styles and validation rules that it drops, which reading has no use for.
        with warnings.catch_warnings(action="ignore"), closing(_open(path, data_only=False)) as book:
            return grid_table(_rows(path, _choose(path, book, known, sheet)), known, "row")
    except (BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise CausalError(f"it is not a whole .xlsx workbook ({error}). Save it again, or as CSV.") from error


def _open(path: Path, data_only: bool) -> Any:
    from openpyxl import load_workbook

    book = load_workbook(path, read_only=True, data_only=data_only)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs store a wrong size, which would hide rows
    return book


def _choose(path: Path, book: Any, known: Collection[str], name: str | None) -> Any:
    """The named sheet, else the only one with a known column name, else the only one with anything."""
    if name is not None:
        for sheet in book.worksheets:
            if name_key(sheet.title) == name_key(name):
                return sheet
        raise CausalError(f"it has no sheet '{name}'. {suggestion(name, book.sheetnames)}")
    heads = {sheet: [cells for _, cells in islice(_rows(path, sheet), HEAD_ROWS)] for sheet in book.worksheets}
    filled = [sheet for sheet, head in heads.items() if any(map(width, head))]
    sheets = [sheet for sheet in filled if any(known_names(cells, known) for cells in heads[sheet])] or filled
    if len(sheets) > 1:
        titles = ", ".join(sheet.title for sheet in sheets)
        raise CausalError(f"several of its sheets could be the dataset: {titles}. Choose one with `sheet`.")
    return (sheets or book.worksheets)[0]


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    """A prompt such as `=1+1` stays as typed. A formula over other cells gives its saved result."""
    results = _results(path, sheet.title)
    for number, cells in enumerate(sheet.iter_rows(), 1):
        values = [cell.value for cell in cells]
        if computed := [column for column, cell in enumerate(cells) if _refers_to_cells(cell)]:
            saved = next(row for place, row in results if place == number)
            for column in computed:
                if saved[column].value is not None or saved[column].data_type != "n":  # else never computed
                    values[column] = saved[column].value
        yield number, [_LINE_END.sub("\n", as_text(value) or "") for value in values]


def _refers_to_cells(cell: Any) -> bool:
    return cell.data_type == "f" and (not isinstance(cell.value, str) or bool(_CELL_REFERENCE.search(cell.value)))


def _results(path: Path, title: str) -> Iterator[tuple[int, Any]]:
    with closing(_open(path, data_only=True)) as book:
        yield from enumerate(book[title].iter_rows(), 1)
