"""An experiment database for causal studies of language model safety."""

from causal_assets.api import dry_run, query, run, status
from causal_assets.errors import CausalError

__all__ = ["CausalError", "dry_run", "query", "run", "status"]
