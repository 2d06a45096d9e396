"""A language model as one GGUF file, for llama.cpp and the programs that are built on it."""

from __future__ import annotations

from math import prod
from pathlib import Path
from typing import Literal

import numpy as np

from tlflow.base.dtypes import Array
from tlflow.base.errors import TlflowError, install_advice
from tlflow.base.files import explained, replacing
from tlflow.export.origin import origin_of
from tlflow.export.safetensors import narrowed
from tlflow.infer.trained import TrainedModel

try:
    import gguf
    from gguf import GGMLQuantizationType as ElementType
except ImportError:
    raise TlflowError(f"`--format gguf` needs the gguf package; {install_advice('gguf')}") from None

from tlflow.export.gguf.architectures import Entry, architecture_of
from tlflow.export.gguf.vocabulary import add_vocabulary

Precision = Literal["f16", "bf16", "q8_0", "q4_0"]


def export_gguf(model: TrainedModel, path: Path, precision: Precision = "f16") -> None:
    """Any adapters must have been merged. Tensors are converted one at a time, so the file is never in memory."""
    repository, blueprint = origin_of(model, "gguf")
    architecture = architecture_of(repository, blueprint.args)
    writer = gguf.GGUFWriter(None, architecture.name)
    writer.add_name(Path(repository.name).name.partition("@")[0])
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{precision.upper()}"])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    architecture.describe(writer)
    add_vocabulary(writer, repository, blueprint.args["vocab"])
    entries = architecture.entries(model)
    has_head = any(entry.name == "output.weight" for entry in entries)
    types = [_type_of(entry, precision, has_head) for entry in entries]
    for entry, kind in zip(entries, types):
        stored = gguf.quant_shape_to_byte_shape(entry.shape, kind)
        writer.add_tensor_info(entry.name, stored, np.dtype(np.uint8), prod(stored), kind)
    if path.exists() and not path.is_file():
        raise TlflowError(f"cannot write {path}: it is not a regular file")
    with explained(f"cannot write {path}"), replacing(path) as partial:
        try:
            writer.write_header_to_file(Path(partial.name))
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for entry, kind in zip(entries, types):
                writer.write_tensor_data(_converted(entry, kind))
        finally:
            writer.close()


def _type_of(entry: Entry, precision: Precision, has_head: bool) -> ElementType:
    """As llama.cpp's own tools do, this keeps vectors whole, and gives the logits' matrix more than four bits."""
    if len(entry.shape) == 1 or entry.name == "position_embd.weight":
        return ElementType.F32
    kind = ElementType[precision.upper()]
    if kind is ElementType.Q4_0 and entry.name == ("output.weight" if has_head else "token_embd.weight"):
        kind = ElementType.Q8_0
    block, _ = gguf.GGML_QUANT_SIZES[kind]
    return ElementType.F16 if entry.shape[-1] % block else kind


def _converted(entry: Entry, kind: ElementType) -> Array:
    values = np.ascontiguousarray(entry.values(), np.float32)
    return narrowed(entry.name, values, "f16") if kind is ElementType.F16 else gguf.quantize(values, kind)
