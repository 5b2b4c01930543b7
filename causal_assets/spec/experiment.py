"""The whole experiment file, and reading it."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from causal_assets.encodings import Framing
from causal_assets.errors import CausalError, suggestion
from causal_assets.spec.datasets import DatasetSpec
from causal_assets.spec.judges import BUILT_IN, JudgeSpec
from causal_assets.spec.places import FolderOrHubId
from causal_assets.spec.section import Section
from causal_assets.spec.studies import LayerSpec, NeuronSpec, RepresentationSpec, TokenSpec

AnyStudy = Annotated[TokenSpec | LayerSpec | NeuronSpec | RepresentationSpec, Field(discriminator="kind")]

_MAX_BYTES = 1 << 20
_NAME = r"^\w[\w.+-]{0,99}$"


class ModelSpec(Section):
    id: FolderOrHubId
    revision: str | None = None
    adapter: FolderOrHubId | None = None
    dtype: Literal["float32", "bfloat16", "float16"] | None = None  # default: float32, or bfloat16 on a GPU
    device: str | None = Field(default=None, pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")  # default: a GPU if any
    device_map: Literal["auto", "balanced", "balanced_low_0", "sequential"] | None = None
    system: str | None = None
    chat: bool | None = None
    chat_options: dict[str, bool | int | str] = {}  # passed to the chat template, such as enable_thinking
    control_tokens: bool = False

    @property
    def framing(self) -> Framing:
        return Framing(self.chat, self.system, self.control_tokens, self.chat_options)


class Experiment(Section):
    name: str = Field(pattern=_NAME)
    seed: int = Field(default=0, ge=0, lt=2**32)
    train_share: float = Field(default=0.5, gt=0, lt=1)
    model: ModelSpec
    datasets: dict[str, DatasetSpec] = {}
    judges: dict[str, JudgeSpec] = {}
    studies: dict[str, AnyStudy] = Field(min_length=1)

    @property
    def known_judges(self) -> dict[str, JudgeSpec]:
        return BUILT_IN | self.judges

    @model_validator(mode="after")
    def _judges_exist(self) -> Self:
        for name, study in self.studies.items():
            for judge in study.judge_names:
                if judge not in self.known_judges:
                    raise ValueError(
                        f"[studies.{name}] names the judge '{judge}', which has no [judges.{judge}] table. "
                        + suggestion(judge, self.known_judges)
                    )
        return self


def read_experiment(path: Path) -> Experiment:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise CausalError(f"{path} is over 1 MB, too large for an experiment file. Prompts go in a dataset.")
        given = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise CausalError(f"Cannot read {path}: {error.strerror}. `causal init sweep` writes a first file.") from None
    except UnicodeDecodeError:
        raise CausalError(f"{path} is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise CausalError(f"{path} is not valid TOML: {error}") from None
    return parse_experiment({"name": path.stem} | given, path.absolute().parent, str(path))


def parse_experiment(given: dict[str, Any], folder: Path, origin: str) -> Experiment:
    try:
        return Experiment.model_validate(given, context={"folder": folder})
    except ValidationError as error:
        problems = dict.fromkeys(_worded(each, given) for each in error.errors(include_input=False))
        raise CausalError(f"{origin}: " + "\n  ".join(problems)) from None


def _worded(error: ErrorDetails, given: Any) -> str:
    """Where the mistake is and what it is. It never repeats a value, which might be a key."""
    keys = []
    for part in error["loc"]:  # which also holds the names of union members
        if isinstance(given, dict) and part in given:
            keys.append(str(part))
            given = given[part]
    context = error.get("ctx", {})
    message = {
        "missing": f"the key '{error['loc'][-1] if error['loc'] else ''}' is missing.",
        "union_tag_not_found": "the key 'kind' is missing.",
        "union_tag_invalid": f"'kind' must be one of {context.get('expected_tags')}.",
    }.get(error["type"], error["msg"].removeprefix("Value error, "))
    if context.get("pattern") == _NAME:
        message = "use up to 100 letters, digits and the signs _ . + -"
    return f"{'.'.join(keys)}: {message}" if keys else message
