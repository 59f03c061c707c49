"""What the join has to say: which parts were left out or do not fit each other, and why."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nerfcore.capture.sfm.graph import Mask
from nerfcore.capture.sfm.joining.alignment import Alignment
from nerfcore.capture.sfm.joining.model import JoinedModel
from nerfcore.capture.sfm.joining.seams import Seam
from nerfcore.capture.sfm.mapping import LITTLE_OVERLAP, UNMATCHED
from nerfcore.capture.sfm.submodels import MappedPart
from nerfcore.store.records import Record

log = logging.getLogger(__name__)

CURE = (
    "cut.json lists each part's photos. Set another `photos_per_part` to move the cuts, or "
    "`mapper: incremental`; or add photos where these parts meet"
)
_SHOWN = 5
_MOST_MISFITS = 0.1  # of a part's photos; fewer are only listed in images.csv
_LEAST_FITTING = 0.9  # across a tear, each point fits the photos of one side alone


class Report:
    def __init__(self, count: int, parts: Sequence[MappedPart], alignment: Alignment) -> None:
        self._count, self._parts, self._alignment = count, parts, alignment
        self._models = [model for part in parts for model in part.models]
        self._bad_seams = dict(alignment.refused)
        self._fitting: dict[Seam, float] = {}
        self._misfits: list[str] = []

    def note_adjusted(self, joined: JoinedModel) -> None:
        for index in self._alignment.frames:
            is_posed = joined.is_posed[self._models[index].photos]
            if np.mean(~is_posed) > _MOST_MISFITS:
                self._misfits.append(
                    f"{np.sum(~is_posed)} of the {len(is_posed)} photos of"
                    f" {self._models[index].name} do not fit the joined parts"
                )
        for seam in self._alignment.seams:
            first, second = (self._models[index].photos for index in seam.ends)
            shared = np.intersect1d(first, second)
            self._fitting[seam] = fitting = joined.fitting(shared)
            if fitting < _LEAST_FITTING:
                self._bad_seams[seam] = (
                    f"after adjustment only {fitting:.0%} of their shared photos' observations fit"
                )

    def faults(self) -> list[str]:
        faults = [
            f"part {part.number} could pose none of its {len(part.photos)} photos"
            for part in self._parts
            if part.photos and not part.models
        ]
        is_joined = np.zeros(self._count, bool)
        for index in self._alignment.frames:
            is_joined[self._models[index].photos] = True
        # A fragment whose photos are all posed by others is no loss.
        told = set(self._alignment.frames)
        for index, model in enumerate(self._models):
            lost = int(np.sum(~is_joined[model.photos]))
            if index not in self._alignment.frames and (lost or not model.is_fragment):
                told.add(index)
                faults.append(f"{model.name} is left out with {lost} photos, as {self._why(index)}")
        return (
            faults
            + self._misfits
            + [
                f"{' and '.join(self._names(seam))} are not aligned, as {why}"
                for seam, why in self._bad_seams.items()
                if told.issuperset(seam.ends)
            ]
        )

    def _why(self, index: int) -> str:
        against = [
            self._models[sum(seam.ends) - index].name
            for seam in self._bad_seams
            if index in seam.ends
        ]
        if index in self._alignment.drifted:
            return (
                f"it has drifted: where it fits its other neighbours, it misses {_listed(against)}"
            )
        if against:
            return f"it does not fit {_listed(against)}"
        return "it shares too few posed photos with the joined parts"

    def _names(self, seam: Seam) -> list[str]:
        return [self._models[index].name for index in seam.ends]

    def warn(self, capture: Path) -> None:
        for seam, left in self._alignment.seams.items():
            counts = seam.agreeing, seam.shared, 100 * left
            log.info("%s and %s: %d of %d photos agree, to %.1f%%", *self._names(seam), *counts)
        if faults := self.faults():
            log.warning("%s: %s. %s.", capture, self.summary(faults), CURE)

    @staticmethod
    def summary(faults: list[str]) -> str:
        more = [f"and {len(faults) - _SHOWN} more faults"] * (len(faults) > _SHOWN)
        return "; ".join(faults[:_SHOWN] + more)

    def unposed(self, is_posed: Mask) -> dict[int, str]:
        """Why, by photo."""
        reasons = dict.fromkeys(range(self._count), UNMATCHED)
        for part in self._parts:
            reasons |= dict.fromkeys(part.photos, LITTLE_OVERLAP)
        for index, model in enumerate(self._models):
            if index not in self._alignment.frames:
                reasons |= dict.fromkeys(model.photos.tolist(), f"{model.name} is left out")
        for index in self._alignment.frames:
            photos = self._models[index].photos.tolist()
            reasons |= dict.fromkeys(photos, "it does not fit the joined parts")
        return {photo: why for photo, why in reasons.items() if not is_posed[photo]}

    def record(self, is_posed: Mask) -> Record:
        """For poses.json."""
        parts = [
            {
                "photos": len(part.photos),
                "posed": int(is_posed[part.photos].sum()),
                "attempts": part.attempts,
            }
            for part in self._parts
        ]
        seams = [
            {
                "between": self._names(seam),
                "shared": seam.shared,
                "agreeing": seam.agreeing,
                "disagreement": self._alignment.seams.get(seam),
                "fitting": self._fitting.get(seam),
                "fault": self._bad_seams.get(seam),
            }
            for seam in sorted({*self._alignment.seams, *self._bad_seams}, key=lambda s: s.ends)
        ]
        return {"parts": parts, "seams": seams, "faults": self.faults()}


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
