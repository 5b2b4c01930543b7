"""A report's tables and its text as CSV, Markdown and LaTeX."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from causal_assets.reports.contents import Experiment
from causal_assets.reports.parts import Cell, Labels, Line, Number, Section, Table
from causal_assets.reports.summary import summary_of
from causal_assets.reports.text import as_csv, as_markdown, latex, markdown

_FIELDS = ("value", "low", "high", "n", "n_groups", "metric", "experiment", "study", "finding_id")
_ROWS_A_PAGE = 40
_LONGEST_LABEL = 80  # characters; TeX has no box wider than about 5 metres
_PREAMBLE = r"""\documentclass[10pt]{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
\renewcommand{\labelitemi}{$\bullet$}
\newcommand{\fitted}[1]{\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{\small#1}}
\begin{document}
\raggedright
"""


def table_csv(table: Table) -> str:
    """One row per number, at full precision."""
    fields = ("published",) if table.published else _FIELDS
    rows = (
        (*labels, _joined(column), *([cell] if isinstance(cell, str) else [getattr(cell.finding, f) for f in fields]))
        for labels, cells in table.rows
        for column, cell in zip(table.columns, cells, strict=True)
        if cell is not None
    )
    return "".join(as_csv([*(f"row_{stub.lower()}" for stub in table.stubs), "column", *fields], rows))


def table_markdown(table: Table) -> str:
    rows = ([*labels, *(" ".join(_texts(cell)).strip() for cell in cells)] for labels, cells in table.shown)
    grid = "".join(as_markdown([*table.stubs, *map(_joined, table.columns)], rows))
    return f"### {markdown(table.title)}\n\n{grid}\n{markdown(table.caption)}\n"


def table_latex(table: Table) -> str:
    """A bare tabular, to \\input into a paper's own float. Its title and caption are comments."""
    return f"% {latex(table.title)}\n% {latex(table.caption)}\n{_tabular(table, table.shown)}"


def report_markdown(experiments: Sequence[Experiment], sections: Sequence[Section]) -> str:
    parts = [f"# {markdown(', '.join(each.name for each in experiments))}\n"]
    for heading, sentences in summary_of(experiments):
        parts.append(f"### {markdown(heading)}\n\n" + "".join(f"- {markdown(each)}\n" for each in sentences))
    for section in sections:
        parts.append(f"## {section.title}\n\n{markdown(section.note)}\n")
        for picture in section.pictures:
            parts.append(
                f"### {markdown(picture.title)}\n\n![](figures/{picture.name}.png)\n\n{markdown(picture.note)}\n"
            )
        parts += map(table_markdown, section.tables)
    return "\n".join(parts)


def report_latex(experiments: Sequence[Experiment], sections: Sequence[Section]) -> str:
    parts = [_PREAMBLE, f"{{\\LARGE {latex(', '.join(each.name for each in experiments))}}}\n"]
    for heading, sentences in summary_of(experiments):
        items = "".join(f"\\item\\relax {latex(each)}\n" for each in sentences)
        parts.append(
            f"\\textbf{{{latex(heading)}}}\n\\begin{{itemize}}\\setlength{{\\parskip}}{{0pt}}\n{items}\\end{{itemize}}\n"
        )
    for section in sections:
        parts.append(f"\\section*{{{latex(section.title)}}}\n{latex(section.note)}\n")
        for picture in section.pictures:
            size = (
                "width=\\linewidth,height=0.8\\textheight,keepaspectratio" if picture.wide else "width=0.6\\linewidth"
            )
            parts.append(
                _block(picture.title, f"\\includegraphics[{size}]{{figures/{picture.name}.pdf}}", picture.note)
            )
        for table in section.tables:
            for start in range(0, len(table.shown), _ROWS_A_PAGE):
                tabular = _tabular(table, table.shown[start : start + _ROWS_A_PAGE])
                title, note = (f"{table.title} (continued)", "") if start else (table.title, table.caption)
                parts.append(_block(title, f"\\fitted{{%\n{tabular.rstrip()}}}", note))
    return "\n".join([*parts, "\\end{document}\n"])


def _block(title: str, body: str, note: str) -> str:
    """A minipage keeps a title with its body, and unlike floats there can be any number."""
    inner = f"\\textbf{{{latex(title)}}}\\par\\smallskip\n{body}\\par\\smallskip\n{{\\footnotesize {latex(note)}\\par}}"
    return f"\\begin{{minipage}}{{\\linewidth}}\\raggedright\n{inner}\n\\end{{minipage}}\\bigskip\n"


def _tabular(table: Table, rows: Sequence[Line]) -> str:
    lines = [f"\\begin{{tabular}}{{{'l' * len(table.stubs)}{'r' * len(table.columns)}}}", r"\toprule"]
    lines += [*_latex_headings(table), r"\midrule"]
    for labels, cells in rows:
        numbers = (
            latex(value) + (f" {{\\scriptsize {latex(interval)}}}" if interval else "")
            for value, interval in map(_texts, cells)
        )
        ids = " ".join(cell.finding.finding_id for cell in cells if isinstance(cell, Number))
        lines.append(" & ".join([*map(_label, labels), *numbers]) + r" \\" + (f" % {ids}" if ids else ""))
    return "\n".join([*lines, r"\bottomrule", "\\end{tabular}\n"])


def _latex_headings(table: Table) -> Iterator[str]:
    *upper, lowest = table.headings
    for level in upper:
        cells = [f"\\multicolumn{{{span}}}{{c}}{{{_label(label)}}}" for label, span in level]
        yield " & ".join([""] * len(table.stubs) + cells) + r" \\"
        ends = accumulate((span for _, span in level), initial=len(table.stubs))
        yield "".join(
            f"\\cmidrule(lr){{{end + 1}-{end + span}}}"
            for (label, span), end in zip(level, ends, strict=False)
            if label
        )
    yield " & ".join(map(_label, [*table.stubs, *(label for label, _ in lowest)])) + r" \\"


def _label(text: str) -> str:
    return latex(text if len(text) <= _LONGEST_LABEL else f"{text[:_LONGEST_LABEL]}...")


def _texts(cell: Cell | None) -> tuple[str, str]:
    return (cell.text, cell.small_print) if isinstance(cell, Number) else (cell or "", "")


def _joined(column: Labels) -> str:
    return " / ".join(filter(None, column))
