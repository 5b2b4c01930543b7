"""Tables as text. Whatever a cell holds stays text in the terminal, a spreadsheet, Markdown or LaTeX."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

Row = Sequence[object]

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*-`'"},  # which could be an argument of \\, or part of a ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
}


def visible(text: str, keep: str = "") -> str:
    """Control characters spelled out, so that none can move a cursor or reorder a line."""
    return _CONTROLS.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def shown(value: object) -> str:
    """A value for people to read."""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    return "" if value is None else visible(str(value).lower() if isinstance(value, bool) else str(value))


def latex(text: str) -> str:
    """Characters that pdfLaTeX may lack are written as their code points."""
    return "".join(
        _LATEX.get(char) or (char if char.isascii() or char in _ACCENTED else f"{{[}}U+{ord(char):04X}{{]}}")
        for char in visible(text)
    )


_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿßÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝ‘’“”–—…"  # noqa: RUF001


def markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&!#~$]", lambda found: f"\\{found[0]}", visible(text))


def spreadsheet(value: object) -> object:
    """A leading apostrophe keeps a text from being run as a formula."""
    if not isinstance(value, str):
        return str(value).lower() if isinstance(value, bool) else value
    text = visible(value, keep="\t\r\n")
    return f"'{text}" if _FORMULA.match(text) else text


def as_csv(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    buffer = io.StringIO()
    writer = csv.writer(buffer)  # its own line ending makes it quote both \r and \n
    for row in (each for part in ([columns], rows) for each in part):
        writer.writerow(map(spreadsheet, row))
        yield buffer.getvalue().removesuffix("\r\n") + "\n"
        buffer.seek(0)
        buffer.truncate()


def as_json(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    names = [name if name not in columns[:i] else f"{name}_{i}" for i, name in enumerate(columns)]
    yield "["
    for i, row in enumerate(rows):
        yield f"{',' if i else ''}\n  {json.dumps(_plain(dict(zip(names, row, strict=True))))}"
    yield "\n]\n"


def json_text(value: object) -> str:
    return json.dumps(_plain(value), indent=2)


def as_markdown(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    yield f"| {' | '.join(map(markdown, columns))} |\n|{'---|' * len(columns)}\n"
    for row in rows:
        yield f"| {' | '.join(markdown(shown(value)) for value in row)} |\n"


def as_latex(columns: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    yield f"\\begin{{tabular}}{{{'l' * len(columns)}}}\n\\toprule\n{' & '.join(map(latex, columns))} \\\\\n\\midrule\n"
    for row in rows:
        yield " & ".join(shown(v) if isinstance(v, int | float) else latex(shown(v)) for v in row) + " \\\\\n"
    yield "\\bottomrule\n\\end{tabular}\n"


WRITERS: dict[str, Callable[[Sequence[str], Iterable[Row]], Iterator[str]]] = {
    "csv": as_csv,
    "json": as_json,
    "markdown": as_markdown,
    "latex": as_latex,
}


def _plain(value: object) -> object:
    """As JSON can hold it."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "__float__"):
        return number if math.isfinite(number := float(value)) else None
    return str(value)
