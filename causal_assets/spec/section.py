"""What all tables of an experiment file have in common."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from causal_assets.errors import suggestion


class Section(BaseModel):
    """A frozen table of settings. An unknown key is an error that suggests a known one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, cls.model_fields)}")
        return given
