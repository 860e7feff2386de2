"""A stored model, applied to new recordings with the run's own preprocessing."""

from gearjax.diagnosis.model import Model, load
from gearjax.diagnosis.verdict import Diagnosis

__all__ = ["Diagnosis", "Model", "load"]
