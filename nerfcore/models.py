"""Models of either family to and from their files."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor

from nerfcore.config.presets import MODELS
from nerfcore.errors import InputError
from nerfcore.formats.field_file import is_fused, open_field, write_field
from nerfcore.formats.ply import SplatArrays, read_ply, write_ply_parts
from nerfcore.geometry.space import Space
from nerfcore.kernels import layout
from nerfcore.methods.field.model import FieldModel
from nerfcore.methods.field.settings import FieldRun
from nerfcore.methods.splat.model import Splats
from nerfcore.store.records import Record

# They say how a field was trained, and nothing that rendering it needs.
_UNSAVED = {"init_from", "strategy", "segments", "segment_overlap"}


def save_splats(
    path: Path, count: int, degree: int, tables: Iterable[Tensor], antialiased: bool
) -> None:
    """`tables` are consecutive rows of the model, `count` in all."""
    parts = (Splats(table.cpu(), degree).parts() for table in tables)
    arrays = (SplatArrays(**{name: a.numpy() for name, a in part.items()}) for part in parts)
    write_ply_parts(path, count, layout.coefficients(degree), arrays, antialiased)


def splats_from(arrays: SplatArrays, device: torch.device) -> Splats:
    parts = {name: torch.from_numpy(values).to(device) for name, values in vars(arrays).items()}
    return Splats.from_parts(**parts)


def load_splats(path: Path, device: torch.device) -> Splats:
    return splats_from(read_ply(path), device)


def save_field(path: Path, model: FieldModel) -> None:
    # Without what does not decide the model, so that equal models are equal files.
    settings = {key: value for key, value in model.run.identity().items() if key not in _UNSAVED}
    space = {key: value for key, value in asdict(model.space).items() if value is not None}
    record = {"settings": settings | {"model": model.run.model}, "space": space}
    write_field(path, model.state_dict(), record)


def load_field(path: Path, device: torch.device) -> FieldModel:
    file = open_field(path)
    if is_fused(file):
        raise InputError(path, "is fused from segments, so it is not one field", "Name another")
    return field_from(file.read(), file.record, path).to(device)


def field_from(tensors: dict[str, Tensor], record: Record, path: Path) -> FieldModel:
    model = FieldModel(*field_settings(record, path))
    model.load_state_dict(tensors)
    return model


def field_settings(record: Record, path: Path) -> tuple[FieldRun, Space]:
    run = MODELS[record["settings"]["model"]].parse(record["settings"], str(path))
    assert isinstance(run, FieldRun)
    triples = {key: tuple(own) for key, own in record["space"].items() if isinstance(own, list)}
    return run, Space(**record["space"] | triples)
