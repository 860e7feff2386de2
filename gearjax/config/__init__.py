"""Configs as users write them, and the typed settings that they become."""

from gearjax.config.loading import default_config, is_config, load_config, method_of
from gearjax.config.variants import sweep

__all__ = ["default_config", "is_config", "load_config", "method_of", "sweep"]
