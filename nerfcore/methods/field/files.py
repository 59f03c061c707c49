"""Fields to and from their files."""

from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from nerfcore.errors import InputError
from nerfcore.formats.field_file import is_fused, open_field, write_field
from nerfcore.geometry.space import Space
from nerfcore.methods.field.method import FieldMethod
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.registry import method_named
from nerfcore.store.records import Record

# They say how a field was trained, and nothing that rendering it needs.
_UNSAVED = {
    "init_from",
    "strategy",
    "segments",
    "segment_overlap",
    "segment_memory_mb",
    "coarse_steps",
}


def save_field(path: Path, model: FieldModel) -> None:
    # Without what does not decide the model, so that equal models are equal files.
    settings = {key: value for key, value in model.run.identity().items() if key not in _UNSAVED}
    space = {key: value for key, value in asdict(model.space).items() if value is not None}
    record = {"settings": settings | {"model": model.run.model}, "space": space}
    write_field(path, model.state_dict(), record)


def load_field(path: Path, device: torch.device | str = "cpu") -> FieldModel:
    file = open_field(path)
    if is_fused(file):
        raise InputError(path, "is fused from segments, so it is not one field", "Name another")
    return field_from(file.read(), file.record, path).to(device)


def field_from(tensors: dict[str, Tensor], record: Record, path: Path) -> FieldModel:
    model = FieldModel(*field_settings(record, path))
    load_state(model, tensors, path)
    return model.eval()


def load_state(model: FieldModel, tensors: dict[str, Tensor], path: Path) -> None:
    try:
        model.load_state_dict(tensors)
    except RuntimeError as error:
        detail = " ".join(str(error).split())
        raise InputError(
            path,
            f"does not fit the field that `{model.run.model}` builds ({detail})",
            "Use the keys and the code that trained it",
        ) from error


def field_settings(record: Record, path: Path) -> tuple[FieldMethod, Space]:
    run = method_named(record["settings"]["model"], str(path)).parse(record["settings"], str(path))
    assert isinstance(run, FieldMethod)
    triples = {key: tuple(own) for key, own in record["space"].items() if isinstance(own, list)}
    return run, Space(**record["space"] | triples)
