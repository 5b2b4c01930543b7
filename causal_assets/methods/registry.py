"""Every estimator that a stored finding may name."""

from causal_assets.methods import estimators
from causal_assets.methods.estimators import Estimator

_MODULES = (estimators,)

ESTIMATORS = {
    value.name: value for module in _MODULES for value in vars(module).values() if isinstance(value, Estimator)
}
