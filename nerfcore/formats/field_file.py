"""A trained field or torch module: safetensors, with its settings in the metadata."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from nerfcore.formats.tensors import TensorFile, write_tensors
from nerfcore.store.records import Format, Record

FIELD = Format("field", 1, "train")


def write_field(path: Path, tensors: dict[str, Tensor], record: Record) -> None:
    write_tensors(path, tensors, FIELD.tagged(record))


def write_fused_field(path: Path, segments: Sequence[TensorFile], partition: Record) -> None:
    """One file for all segments, with each tensor's name prefixed by its segment's number."""
    tensors = {
        f"{number}.{name}": tensor
        for number, segment in enumerate(segments)
        for name, tensor in segment.read().items()
    }
    records = [segment.record for segment in segments]
    write_field(path, tensors, {"partition": partition, "segments": records})


def is_fused(file: TensorFile) -> bool:
    return "segments" in file.record


def open_field(path: Path) -> TensorFile:
    if not path.is_file():
        raise FIELD.missing(path)
    try:
        file = TensorFile(path)
    except ValueError as error:
        raise FIELD.damaged(path, str(error)) from error
    FIELD.checked(path, file.record)
    return file
