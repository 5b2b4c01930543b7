"""Rows of cells, as CSV files and workbooks hold them: finding the header and the rows below it."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, zip_longest

from causal_assets.corpora.limits import check_shape
from causal_assets.corpora.raw_table import RawTable, name_key
from causal_assets.errors import CausalError

HEAD_ROWS = 50  # how far down the header may be
CODE_FENCE = "```"  # closes a table that was copied from a chat

Row = tuple[int, list[str]]  # its place in the file, and its cells


def width(cells: list[str]) -> int:
    """How many cells there are up to the last filled one."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def known_names(cells: list[str], known: Collection[str]) -> int:
    return len({key for cell in cells if len(cell) < 100 and (key := name_key(cell)) in known})


def find_header(head: list[list[str]], known: Collection[str]) -> int:
    """The first row that is as full as the table. A title above it is emptier, or has fewer known names."""
    filled = [sum(1 for cell in cells if cell.strip()) for cells in head]
    usual = Counter(count for count in reversed(filled) if count).most_common(1)
    if not usual:
        return 0
    first_full = next(row for row, count in enumerate(filled) if count >= usual[0][0])
    names = [known_names(cells, known) for cells in head]
    best = names.index(max(names))
    if names[first_full] == names[best]:
        return first_full
    if names[best] > 1 or usual[0][0] == 1:
        return best
    # One known word further down is a value, such as the category "question". Further up it is a title, such
    # as "Prompts", unless it follows the unnamed index that pandas writes.
    return best if best < first_full and width(head[best]) > 1 else first_full


def grid_table(rows: Iterator[Row], known: Collection[str], unit: str) -> RawTable:
    """`known` holds the `name_key` of each column name that is worth looking for."""
    head = list(islice(rows, HEAD_ROWS))
    if not any(width(cells) for _, cells in head):
        raise CausalError("it is empty." if len(head) < HEAD_ROWS else f"its first {HEAD_ROWS} {unit}s are empty.")
    start = find_header([cells for _, cells in head], known)
    return _below(head[start][1], chain(head[start + 1 :], rows), unit)


def _below(header: list[str], rows: Iterable[Row], unit: str) -> RawTable:
    places: list[int] = []
    body: list[list[str]] = []
    skipped = 0
    for place, cells in rows:
        check_shape(len(body) + skipped + 1, len(header))
        filled = width(cells)
        if filled > len(header):
            raise CausalError(
                f"{unit} {place:,} has {filled} cells and the header has {len(header)}. "
                "Put quotes around text that holds the separator, or name every column."
            )
        if not filled or cells == [CODE_FENCE] or _repeats(header, cells):
            skipped += 1
        else:
            places.append(place)
            body.append(cells)
    columns: dict[str, list[str]] = {}
    for number, (name, *cells) in enumerate(islice(zip_longest(header, *body, fillvalue=""), len(header)), 1):
        if name.strip() or any(cells):
            columns[_unused(name.strip() or f"column {number}", columns)] = cells
    return RawTable(columns, places, unit, skipped=skipped)


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Files that were joined end to end repeat their header, each time after its byte-order mark."""
    return len(header) > 1 and cells[1:] == header[1:] and name_key(cells[0]) == name_key(header[0])


def _unused(name: str, taken: Collection[str]) -> str:
    """A repeated name is padded, which leaves its key alone: it is an error only if that column is used."""
    while name in taken:
        name += " "
    return name
