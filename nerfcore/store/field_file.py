"""A trained field: safetensors, with what it takes to rebuild the model in the metadata."""

from pathlib import Path

from torch import Tensor

from nerfcore.store.records import Format, Record
from nerfcore.store.tensors import read_tensors, write_tensors

FIELD = Format("field", 1, "train")


def write_field(path: Path, tensors: dict[str, Tensor], record: Record) -> None:
    write_tensors(path, tensors, FIELD.tagged(record))


def read_field(path: Path) -> tuple[dict[str, Tensor], Record]:
    if not path.is_file():
        raise FIELD.missing(path)
    try:
        tensors, record = read_tensors(path)
    except ValueError as error:
        raise FIELD.damaged(path, str(error)) from error
    return tensors, FIELD.checked(path, record)
