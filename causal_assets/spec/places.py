"""Paths in an experiment file: relative to that file, with ${NAME} read from the environment.

${CAUSAL_BUNDLED} is the folder of the harmless, model-written prompts that come with the package.
"""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, ValidationInfo


def _expanded(text: str, info: ValidationInfo) -> tuple[str, Path]:
    def value(variable: re.Match[str]) -> str:
        if variable[1] == "CAUSAL_BUNDLED":
            return str(Path(__file__).parents[1] / "data")
        if not os.environ.get(variable[1]):
            raise ValueError(f"the environment variable {variable[1]} is not set.")
        return os.environ[variable[1]]

    text = re.sub(r"\$\{(\w+)\}", value, text)
    folder = Path((info.context or {}).get("folder", "."))
    return text, Path(os.path.abspath(folder / Path(text).expanduser()))  # noqa: PTH100  (keeps links' own names)


def _local(text: str, info: ValidationInfo) -> str:
    return str(_expanded(text, info)[1])


def _local_or_hub(text: str, info: ValidationInfo) -> str:
    text, path = _expanded(text, info)
    return str(path) if path.exists() or text.startswith((".", "/", "~")) else text


LocalPath = Annotated[str, Field(min_length=1), AfterValidator(_local)]
FolderOrHubId = Annotated[str, Field(min_length=1), AfterValidator(_local_or_hub)]
