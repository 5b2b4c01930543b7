"""Every estimator that a stored finding may name."""

from causal_assets.methods import detection_metrics, estimators, ranking
from causal_assets.methods.estimators import Estimator

_MODULES = (estimators, ranking, detection_metrics)

ESTIMATORS = {
    value.name: value for module in _MODULES for value in vars(module).values() if isinstance(value, Estimator)
}
