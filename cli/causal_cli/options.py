"""Options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


WorkspaceOption = Annotated[
    Path | None,
    typer.Option("--workspace", "-w", help="The workspace folder. Default: $CAUSAL_WORKSPACE, else ./causal-workspace"),
]
FormatOption = Annotated[Format, typer.Option("--format", "-f", case_sensitive=False, help="How to write the result.")]
