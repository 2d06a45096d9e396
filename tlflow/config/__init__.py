"""The config: YAML and overrides in, one validated frozen object out."""

from tlflow.config.load import as_plain, dump_config, flatten, parse_config
from tlflow.config.optimization import GroupConfig, OptimizerConfig, ScheduleConfig
from tlflow.config.places import Places
from tlflow.config.schema import (
    CheckpointConfig,
    Config,
    LossConfig,
    ModelConfig,
    TrainConfig,
)
from tlflow.config.starters import load_config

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
