"""The frame.json of a scene that has a place on Earth."""

import numpy as np

from nerfcore.geometry.camera import Float64
from nerfcore.geometry.earth import Place, from_local
from nerfcore.store.records import Record

_ORIGIN = "latitude", "longitude", "altitude"


def earth_frame(origin: Place, to_local: Float64 | None = None) -> Record:
    """`to_local` (3, 4) leads from sparse/ to east, north and up, if it is not in those."""
    whole = np.eye(4) if to_local is None else np.vstack([to_local, [0, 0, 0, 1]])
    return {
        "reference": "earth",
        "from_sparse": (from_local(origin) @ whole).tolist(),
        "origin": dict(zip(_ORIGIN, origin, strict=True)),
        "up": (whole[2, :3] / np.linalg.norm(whole[2, :3])).tolist(),
    }


def to_east_north_up(frame: Record) -> Float64:
    """(4, 4), from sparse/ to metres from the frame's origin."""
    latitude, longitude, altitude = (frame["origin"][key] for key in _ORIGIN)
    to_earth = from_local((latitude, longitude, altitude))
    return np.asarray(np.linalg.inv(to_earth) @ frame["from_sparse"])


def to_input(frame: Record) -> Record:
    """What a new frame keeps of an imported scene's: the way back to the input's coordinates."""
    return {"to_input": frame.get("to_input", frame["from_sparse"])}
