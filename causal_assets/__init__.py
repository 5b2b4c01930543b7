"""An experiment database for causal studies of language model safety."""

from causal_assets.api import check_judge, detect, detector, dry_run, import_dataset, query, run, status
from causal_assets.errors import CausalError

__all__ = ["CausalError", "check_judge", "detect", "detector", "dry_run", "import_dataset", "query", "run", "status"]
