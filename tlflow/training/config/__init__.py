"""The config: YAML and overrides in, one validated frozen object out."""

from tlflow.training.config.load import as_plain, dump_config, flatten, load_config, parse_config
from tlflow.training.config.places import Places
from tlflow.training.config.schema import (
    CheckpointConfig,
    Config,
    GroupConfig,
    LossConfig,
    ModelConfig,
    OptimizerConfig,
    ScheduleConfig,
    TrainConfig,
)

__all__ = [
    "CheckpointConfig",
    "Config",
    "GroupConfig",
    "LossConfig",
    "ModelConfig",
    "OptimizerConfig",
    "Places",
    "ScheduleConfig",
    "TrainConfig",
    "as_plain",
    "dump_config",
    "flatten",
    "load_config",
    "parse_config",
]
