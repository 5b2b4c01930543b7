"""`causal report`."""

from pathlib import Path
from typing import Annotated

import typer

from causal_assets import api
from causal_cli.options import WorkspaceOption
from causal_cli.output import say


def report(
    experiments: Annotated[list[str], typer.Argument(metavar="EXPERIMENT...", help="Several are merged by model.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")] = Path("report"),
    generations: Annotated[
        bool, typer.Option("--generations", help="Include a sample of generated texts, which may be harmful.")
    ] = False,
    workspace: WorkspaceOption = None,
) -> None:
    """Write the papers' tables and figures as HTML, Markdown, LaTeX, CSV, PDF and PNG."""
    say(str(api.report(experiments, out, workspace=workspace, generations=generations)))
