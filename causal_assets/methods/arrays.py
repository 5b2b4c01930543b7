"""Fitted parameters as named arrays, so that they are stored as safetensors and used with NumPy alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from causal_assets.errors import CausalError

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Indices = NDArray[np.integer[Any]]
Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Parameters:
    """A frozen record whose fields are all arrays."""

    def arrays(self) -> Arrays:
        # safetensors writes an array's buffer as it lies in memory.
        return {field.name: np.asarray(getattr(self, field.name), order="C") for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})


def sigmoid(logits: Floats) -> Floats:
    """In float64, and with no overflow at either end."""
    return np.asarray(np.exp(-np.logaddexp(0.0, -logits.astype(np.float64))))


@contextmanager
def one_thread() -> Iterator[None]:
    """For fits that call NumPy and SciPy in turn. Each has a BLAS of its own, whose idle threads starve the other's."""
    import scipy.linalg  # noqa: F401  (only a library that is loaded gets the limit)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield


def require_both_classes(positive: Flags, fitted: str) -> None:
    if positive.all() or not positive.any():
        raise CausalError(
            f"Fitting {fitted} needs benign and other prompts, but the training groups hold "
            f"{np.count_nonzero(~positive)} benign and {np.count_nonzero(positive)} others. "
            "List a dataset that has the missing class, or raise `limit`."
        )
