"""Models of either family to and from their files."""

from dataclasses import asdict
from pathlib import Path

import torch

from nerfcore.config.fields import FieldRun
from nerfcore.config.presets import MODELS
from nerfcore.field.model import FieldModel
from nerfcore.geometry.space import Space
from nerfcore.splat.model import Splats
from nerfcore.store.field_file import read_field, write_field
from nerfcore.store.ply import SplatArrays, read_ply, write_ply


def save_splats(path: Path, splats: Splats) -> None:
    parts = {name: values.cpu().numpy() for name, values in splats.parts().items()}
    write_ply(path, SplatArrays(**parts))


def load_splats(path: Path, device: torch.device) -> Splats:
    arrays = vars(read_ply(path))
    return Splats.from_parts(**{name: torch.from_numpy(a).to(device) for name, a in arrays.items()})


def save_field(path: Path, model: FieldModel) -> None:
    # Without what does not decide the model, so that equal models are equal files.
    settings = model.run.identity() | {"model": model.run.model}
    settings.pop("init_from", None)
    write_field(path, model.state_dict(), {"settings": settings, "space": asdict(model.space)})


def load_field(path: Path, device: torch.device) -> FieldModel:
    tensors, record = read_field(path)
    run = MODELS[record["settings"]["model"]].parse(record["settings"], str(path))
    assert isinstance(run, FieldRun)
    model = FieldModel(run, Space(**record["space"] | {"center": tuple(record["space"]["center"])}))
    model.load_state_dict(tensors)
    return model.to(device)
