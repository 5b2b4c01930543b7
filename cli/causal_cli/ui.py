"""`causal ui`."""

import signal
from typing import Annotated

import typer

from causal_assets import api
from causal_cli.options import WorkspaceOption


def ui(
    port: Annotated[int, typer.Option("--port", "-p", min=1, max=65535, help="The port on 127.0.0.1.")] = 3000,
    workspace: WorkspaceOption = None,
) -> None:
    """Serve the Dagster UI on this workspace: lineage, runs, checks and reruns."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # a shell's background jobs are started to ignore the first
        signal.signal(stop, signal.default_int_handler)
    api.ui(port=port, workspace=workspace)
