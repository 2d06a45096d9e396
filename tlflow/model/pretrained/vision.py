"""Image models: ViT and ResNet from transformers, and ResNet from timm, each with its own resizing and scaling."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tlflow.data import AugmentConfig, DataConfig, ImageConfig, Preprocessing, SettingError
from tlflow.data.arrays import Field
from tlflow.data.images import Images
from tlflow.model.pretrained import heads
from tlflow.model.pretrained.blueprint import Blueprint, NewHead
from tlflow.model.pretrained.encoders import ACTIVATIONS
from tlflow.model.pretrained.repository import Repository
from tlflow.model.pretrained.settings import Settings

# The blocks in each stage, and whether they are bottlenecks.
TIMM_RESNETS = {
    "resnet18": ((2, 2, 2, 2), False),
    "resnet26": ((2, 2, 2, 2), True),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
}

_PROCESSOR = "preprocessor_config.json"
_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
_STRETCHED_FROM = 384  # pixels, at which ConvNeXt's processor stops cropping
_LARGEST_SIDE = 8192
_STAGES = 4
_RESNET_BLOCK = re.compile(r"encoder\.stages\.(\d+)\.layers\.(\d+)\.(?:layer\.(\d+)|shortcut)\.(\w+)\.(\w+)")


def vit(repository: Repository, data: DataConfig | None) -> Blueprint:
    config = repository.config
    config.require("hidden_act", *ACTIVATIONS)
    config.require("pruned_heads", {})
    args = {
        "size": config.size("image_size", 224),
        "patch": config.size("patch_size", 16),
        "channels": _channels(config),
        "width": config.size("hidden_size"),
        "heads": config.divisor("num_attention_heads", "hidden_size"),
        "layers": config.size("num_hidden_layers"),
        "hidden": config.size("intermediate_size"),
        "qkv_bias": config.get("qkv_bias", bool, True),
        "activation": config.get("hidden_act", str, "gelu"),
        "eps": config.get("layer_norm_eps", float, 1e-12),
        "dropout": config.get("hidden_dropout_prob", float, 0.0),
    }
    image = _processing(repository, "ViT")
    if data and data.image.size not in (None, args["size"]):
        raise SettingError("data.image.size", f"must be {args['size']}, which this ViT has its positions for")
    if image["size"] != args["size"]:
        raise config.error("image_size", f"is {args['size']}, but {_PROCESSOR} resizes to {image['size']}")
    labels = [] if data else heads.labels(config, "ForImageClassification")
    head = NewHead("classifier", "ViTForImageClassification") if data else None
    return _image_model("Vit", args, image, labels, _vit_path, head)


def _vit_path(key: str) -> str:
    return key if key.startswith("classifier.") else "vit." + key.removeprefix("vit.")


def resnet(repository: Repository, data: DataConfig | None) -> Blueprint:
    config = repository.config
    config.require("hidden_act", "relu")
    config.require("layer_type", "basic", "bottleneck")
    config.require("downsample_in_first_stage", False)
    config.require("downsample_in_bottleneck", False)
    stages = {key: tuple(config.several(key, int)) for key in ("depths", "hidden_sizes")}
    for key, sizes in stages.items():
        if len(sizes) != _STAGES or min(sizes) < 1:
            raise config.error(key, f"must have a size for each of {_STAGES} stages")
    args = {
        "depths": stages["depths"],
        "widths": stages["hidden_sizes"],
        "bottleneck": config.get("layer_type", str, "bottleneck") == "bottleneck",
        "stem": config.size("embedding_size", 64),
        "channels": _channels(config),
    }
    labels = [] if data else heads.labels(config, "ForImageClassification")
    head = _resnet_head(repository) if data else None
    return _image_model("ResNet", args, _processing(repository, "ConvNext"), labels, _resnet_path, head)


def _resnet_head(repository: Repository) -> NewHead:
    keys = {
        _resnet_path(key): "resnet." + key.removeprefix("resnet.") for file in repository.weights for key in file.shapes
    }
    keys |= {f"fc.{name}": f"classifier.1.{name}" for name in ("weight", "bias")}
    return NewHead("fc", "ResNetForImageClassification", key=keys.__getitem__)


def _resnet_path(key: str) -> str:
    """From transformers' names to timm's."""
    key = key.removeprefix("resnet.")
    if block := _RESNET_BLOCK.fullmatch(key):
        stage, number, layer, part, name = block.groups()
        is_convolution = part == "convolution"
        if layer is None:
            field = "downsample.0" if is_convolution else "downsample.1"
        else:
            field = f"{'conv' if is_convolution else 'bn'}{int(layer) + 1}"
        return f"layer{int(stage) + 1}.{number}.{field}.{name}"
    key = key.replace("embedder.embedder.convolution", "conv1").replace("embedder.embedder.normalization", "bn1")
    return key.replace("classifier.1", "fc")


def timm_resnet(repository: Repository, data: DataConfig | None) -> Blueprint:
    config = repository.config
    own = config.section("pretrained_cfg")
    count, changed = config.get("num_classes", int), config.section("model_args")
    usual: dict[str, list[Any]] = {"num_classes": [count], "in_chans": [3], "global_pool": ["avg"]}
    for key in changed.values:
        changed.require(key, *usual.get(key, []))
    config.require("global_pool", "avg")
    own.require("crop_mode", "center")
    own.require("interpolation", *_FILTERS.values())
    shape = own.several("input_size", int)
    if len(shape) != 3 or shape[0] != 3 or shape[1] != shape[2] or not 0 < shape[1] <= _LARGEST_SIDE:
        raise own.error("input_size", "must be [3, SIDE, SIDE]")
    image = {
        "size": shape[1],
        "resize": "timm",
        "crop": _crop(own),
        "filter": own.get("interpolation", str, "bicubic"),
        **_scaling(own, "mean", "std", 3),
    }
    depths, bottleneck = TIMM_RESNETS[config.get("architecture", str)]
    widths = (256, 512, 1024, 2048) if bottleneck else (64, 128, 256, 512)
    args = {"depths": depths, "widths": widths, "bottleneck": bottleneck, "channels": 3}
    labels = heads.distinct(config.several("label_names", str)) or [str(number) for number in range(count)]
    return _image_model("ResNet", args, image, labels, str, NewHead("fc", None) if data else None)


def _channels(config: Settings) -> int:
    config.require("num_channels", 1, 3)
    return config.size("num_channels", 3)


def _processing(repository: Repository, usual: str) -> dict[str, Any]:
    """The keys of `data.image` that do what transformers' image processor does."""
    repository.file(_PROCESSOR)
    own = repository.settings(_PROCESSOR)
    key = "image_processor_type" if "image_processor_type" in own else "feature_extractor_type"
    if not (name := own.get(key, str, usual)).startswith(("ViTImage", "ViTFeature", "ConvNext", usual)):
        raise own.unsupported(key, name, "ViTImageProcessor", "ConvNextImageProcessor")
    own.require("do_resize", True)
    own.require("do_rescale", True)
    own.require("rescale_factor", 1 / 255)
    own.require("do_center_crop", False)
    own.require("resample", *_FILTERS)
    is_convnext, size = name.startswith("ConvNext"), _side(own)
    image: dict[str, Any] = {
        "size": size,
        "resize": "stretch",
        "filter": _FILTERS[own.get("resample", int, 3 if is_convnext else 2)],
    }
    if is_convnext and size < _STRETCHED_FROM:
        image |= {"resize": "transformers", "crop": _crop(own)}
    if own.get("do_normalize", bool, True):
        image |= _scaling(own, "image_mean", "image_std", _channels(repository.config))
    return image


def _side(processor: Settings) -> int:
    size: Any = processor.values.get("size")
    sides = [side for side in size.values() if side is not None] if isinstance(size, dict) else [size]
    if not sides or any(type(side) is not int or side != sides[0] or not 0 < side <= _LARGEST_SIDE for side in sides):
        raise processor.error("size", f"must give the side of a square, of at most {_LARGEST_SIDE} pixels")
    return int(sides[0])


def _crop(settings: Settings) -> float:
    if not 0.1 <= (share := settings.get("crop_pct", float, 0.875)) <= 1:
        raise settings.error("crop_pct", "must be from 0.1 to 1")
    return share


def _scaling(settings: Settings, mean_key: str, std_key: str, channels: int) -> dict[str, tuple[float, ...]]:
    mean, std = (tuple(settings.several(key, float)) for key in (mean_key, std_key))
    for key, values in ((mean_key, mean), (std_key, std)):
        if len(values) not in (1, channels):
            raise settings.error(key, f"must have a number for each of the {channels} channels")
    if min(std) <= 0:
        raise settings.error(std_key, "must be above 0")
    return {"mean": mean, "std": std}


def _image_model(
    struct: str,
    args: dict[str, Any],
    image: dict[str, Any],
    labels: list[str],
    rename: Callable[[str], str | None],
    head: NewHead | None,
) -> Blueprint:
    image = image | {"channels": args["channels"]}

    def preprocessing() -> Preprocessing:
        return Images(
            task="classes" if labels else "any",
            classes=labels,
            class_counts=[0] * len(labels),
            inputs={"x": Field("pixels", [image["channels"], image["size"], image["size"]])},
            target=Field("ids", []) if labels else None,
            vocab=0,
            image=ImageConfig(**image),
            augment=AugmentConfig(),
        )

    return Blueprint(
        source=f"{struct.lower()}.tl",
        struct=struct,
        args=args | {"outputs": "$outputs" if head else len(labels)},
        data={"image": image},
        preprocessing=preprocessing,
        batch_size=8,
        rename=rename,
        head=head,
    )
