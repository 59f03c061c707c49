"""Placing a posed scene by its control points, and control.json."""

import logging
from dataclasses import replace

import numpy as np

from nerfcore.capture.georeference.adjustment import Adjustment
from nerfcore.capture.georeference.blunders import without_blunders
from nerfcore.capture.georeference.fit import ControlNetwork, Mask, rms
from nerfcore.capture.georeference.frame import earth_frame, to_input
from nerfcore.capture.georeference.gcp_list import (
    FEWEST_POINTS,
    OR_NONE,
    ControlPoint,
    GcpList,
    Mark,
    in_a_line,
    require_spread,
)
from nerfcore.capture.georeference.marks import (
    MarkedPhotos,
    Observation,
    Triangulation,
    triangulations,
)
from nerfcore.capture.ingest import Inventory
from nerfcore.capture.posed import POSES
from nerfcore.config.crs import crs_text, height_unit
from nerfcore.config.folders import SceneFolder
from nerfcore.errors import InputError
from nerfcore.formats.colmap_streams import ModelFiles
from nerfcore.geometry.camera import Float64
from nerfcore.geometry.earth import Place, from_local, local_coordinates, places_of
from nerfcore.geometry.similarity import similarity, transformed
from nerfcore.store.records import Record
from nerfcore.store.results import CONTROL, FRAME

log = logging.getLogger(__name__)

_STEPS = 3  # of the adjustment
_LEAST_BLUNDER = 10  # in pixels on the ground
_LARGEST_ERROR = 0.25  # as a share of the points' spread
_STEEPEST_UPWARDS = 0.6  # the sine at which the photos may usually look up at the points
_FAR_FROM_GPS = 200  # metres
_SHOWN = 10  # rejected marks, in the log


class _Control:
    """The points that could be triangulated, and the marks that were set aside."""

    def __init__(self, listed: GcpList, photos: MarkedPhotos, frame: Record) -> None:
        self.listed, self.rejected = listed, list[Record]()
        self._seen: list[list[Observation]] = []
        self._choices: list[list[Triangulation]] = []
        self.points: list[ControlPoint] = []
        degrees = []
        for point, place in zip(listed.points, listed.degrees(), strict=True):
            seen = self._observations(point, photos)
            if choices := triangulations(seen):
                self.points.append(point)
                self._seen.append(seen)
                self._choices.append(choices)
                degrees.append(place)
                continue
            why = "it is the point's only usable mark" if len(seen) == 1 else "no two marks agree"
            for own in seen:
                self.reject(point, own.mark, why)
        self.found = [choices[0] for choices in self._choices]
        self.is_control = np.array([not point.is_check for point in self.points], bool)
        if self.is_control.sum() < FEWEST_POINTS:
            self.report_rejected()
            require_spread(listed.path, dict.fromkeys(self.names(self.is_control), 0), "usable")
        self.network, self.origin = self._network(degrees, frame)
        self._choose()

    def reject(self, point: ControlPoint, mark: Mark, reason: str) -> None:
        own = {"name": point.name, "photo": mark.photo, "line": mark.line, "reason": reason}
        self.rejected.append(own)

    def report_rejected(self) -> None:
        self.rejected.sort(key=lambda mark: int(mark["line"]))
        for mark in self.rejected[:_SHOWN]:
            log.warning(
                "%s, line %d: the mark of %s in %s is set aside, as %s",
                *(self.listed.path, mark["line"], mark["name"], mark["photo"], mark["reason"]),
            )
        if len(self.rejected) > _SHOWN:
            log.warning("%d more marks are set aside", len(self.rejected) - _SHOWN)

    def require_spread(self, used: Mask) -> None:
        places = (self.network.surveyed[used, :2] @ [1, 1j]).tolist()
        require_spread(self.listed.path, dict(zip(self.names(used), places, strict=True)), "usable")

    @property
    def positions(self) -> Float64:
        return np.array([own.position for own in self.found])

    def names(self, chosen: Mask) -> list[str]:
        return [self.points[number].name for number in np.flatnonzero(chosen)]

    def _observations(self, point: ControlPoint, photos: MarkedPhotos) -> list[Observation]:
        seen: list[Observation] = []
        for mark in point.marks:
            if isinstance(own := photos.observation(mark), str):
                self.reject(point, mark, own)
            elif not any(o.image.name == own.image.name and (o.xy == own.xy).all() for o in seen):
                seen.append(own)
        return seen

    def _network(
        self, degrees: list[tuple[float, float]], frame: Record
    ) -> tuple[ControlNetwork, Place]:
        """Heights that the file lacks are guessed from the model."""
        unit, positions = height_unit(self.listed.crs), self.positions
        heights = unit * np.array([point.height for point in self.points], float)
        is_known = np.isfinite(heights)
        on_ground = local_coordinates([(*own, 0) for own in degrees])[0][:, :2]
        fixing = is_known & self.is_control
        is_level = fixing.sum() >= FEWEST_POINTS and not in_a_line(on_ground[fixing] @ [1, 1j])
        self.has_heights, self.may_bend = bool(fixing.any()), bool(heights[fixing].any())
        if is_level:
            given = np.column_stack([on_ground, heights])[fixing]
            guesses = transformed(similarity(positions[fixing], given), positions)[:, 2]
        else:
            guesses = self._levelled_heights(on_ground, frame)
        if fixing.any() and not is_level:  # tilted along the line of the known ones, if any
            offsets, misses = (
                on_ground - on_ground[fixing].mean(axis=0),
                (heights - guesses)[fixing],
            )
            guesses += misses.mean() + offsets @ np.linalg.lstsq(offsets[fixing], misses, 0.1)[0]
        if is_level and not self.may_bend:
            log.warning(
                "%s: every height is 0, so the points are taken to be level. Write NaN for one "
                "that is not known",
                self.listed.path,
            )
        heights = np.where(is_known, heights, guesses).tolist()
        places = [(*own, height) for own, height in zip(degrees, heights, strict=True)]
        surveyed, origin = local_coordinates(places)
        known = np.ones_like(surveyed, bool)
        known[:, 2] = is_known
        # Three heights would leave too few, with one of them left out.
        fitted = known | (not is_level or fixing.sum() == FEWEST_POINTS)
        return ControlNetwork(positions, surveyed, known, fitted), origin

    def _levelled_heights(self, on_ground: Float64, frame: Record) -> Float64:
        is_on_earth, positions = frame["reference"] == "earth", self.positions
        log.warning(
            "%s: its heights do not fix the model's tilt, so %s",
            self.listed.path,
            "the GPS does" if is_on_earth else "the points are taken to be level",
        )
        if is_on_earth:
            return places_of(transformed(np.array(frame["from_sparse"]), positions))[:, 2]
        flat = np.column_stack([on_ground, np.zeros(len(on_ground))])
        return transformed(similarity(positions, flat), positions)[:, 2]

    def _choose(self) -> None:
        """Where two sets of marks agree equally well, the surveyed place decides."""
        is_plain = self.is_control & [len(choices) == 1 for choices in self._choices]
        if is_plain.sum() >= FEWEST_POINTS:
            matrix = self.network.fit(without_blunders(self.network, is_plain, 0)[0]).matrix
            for number, (choices, place) in enumerate(
                zip(self._choices, self.network.surveyed, strict=True)
            ):
                misses = [transformed(matrix, own.position) - place for own in choices]
                self.found[number] = choices[np.linalg.norm(misses, axis=1).argmin()]
            self.network = replace(self.network, found=self.positions)
        for point, seen, found in zip(self.points, self._seen, self.found, strict=True):
            for own in (own for own in seen if own not in found.observations):
                error = own.error(found.position)
                far = f"{error:.0f} pixels" if np.isfinite(error) else "far"
                self.reject(point, own.mark, f"it is {far} from where its other marks put it")


def place_by_control(scene: SceneFolder, listed: GcpList) -> None:
    """Estimated poses are adjusted, and moved to east, north and up. Imported ones stay."""
    poses, frame = POSES.read(scene.poses), FRAME.read(scene.frame)
    adjustment = Adjustment(scene.sparse) if poses["source"] == "estimated" else None
    model = adjustment.model if adjustment else ModelFiles(scene.sparse).poses()
    photos = MarkedPhotos(listed, model, Inventory.read(scene).photos, poses["upright"])
    control = _Control(listed, photos, frame)
    control.require_spread(control.is_control)

    network = _linearised(control, adjustment)
    least = _LEAST_BLUNDER * float(np.median([own.pixel_size for own in control.found]))
    used, unsure = without_blunders(network, control.is_control, least)
    if unsure.any():
        log.warning(
            "%s: one of %s has wrong coordinates, and it takes more points to tell which. All are "
            "used, so check them",
            *(listed.path, ", ".join(control.names(unsure))),
        )
    is_adjusted = bool(network.fit(used).forces.any())
    for step in range(_STEPS * is_adjusted):
        assert adjustment
        adjustment.step((_linearised(control, adjustment) if step else network).fit(used).forces)
        control.found = [own.in_model(model) for own in control.found]
    rigid = replace(control.network, found=control.positions)
    fit = rigid.fit(used)
    left_out = (network if is_adjusted else rigid).left_out_errors(used)
    left_out = np.where(used, left_out, np.linalg.norm(fit.errors, axis=1))

    for number in np.flatnonzero(control.is_control & ~used):
        for own in control.found[number].observations:
            why = f"the point is {left_out[number]:.2f} m from its coordinates"
            control.reject(control.points[number], own.mark, why)
    control.report_rejected()
    control.require_spread(used)
    _check(control, frame, fit.matrix, rms(np.linalg.norm(fit.errors[used], axis=1)), used)

    record = _record(control, fit.errors, left_out, used) | {"adjusted": is_adjusted}
    record["suspects"] = control.names(unsure)
    if adjustment:
        adjustment.write(fit.matrix)
    placed = earth_frame(control.origin, None if adjustment else fit.matrix)
    placed |= {"levelled_by": "control points", "crs": record["crs"]}
    placed["heights"] = "control points" if control.has_heights else frame.get("heights", "none")
    FRAME.write(scene.frame, placed | ({} if adjustment else to_input(frame)))
    CONTROL.write(scene.control, record)
    log.info("placed by %d control points, to %.3f m (RMS)", used.sum(), record["error_m"])


def _linearised(control: _Control, adjustment: Adjustment | None) -> ControlNetwork:
    if not (adjustment and control.may_bend):
        return control.network
    positions, bending = adjustment.linearise(control.found)
    return replace(control.network, found=positions, bending=bending)


def _check(
    control: _Control,
    frame: Record,
    matrix: Float64,
    error: float,
    used: Mask,
) -> None:
    path, surveyed = control.listed.path, control.network.surveyed[used]
    if error > _LARGEST_ERROR * rms(np.linalg.norm(surveyed - surveyed.mean(axis=0), axis=1)):
        raise InputError(
            path,
            f"its coordinates do not fit its marks, by {error:.1f} m",
            f"Check the coordinates, their order, and the size of the marked photos{OR_NONE}",
        )
    rays = np.array([each.ray() for own in control.found for each in own.observations])
    # A mirrored list fits flat ground well, once the model is turned over.
    if np.median(rays @ matrix[2, :3]) > _STEEPEST_UPWARDS * np.linalg.norm(matrix[2, :3]):
        raise InputError(
            path,
            "its points fit only with the cameras under the ground, so X and Y are swapped",
            "Put the easting or longitude first",
        )
    if frame["reference"] == "earth":
        to_local = np.linalg.inv(from_local(control.origin)) @ frame["from_sparse"]
        offsets = transformed(to_local, control.positions[used]) - surveyed
        if (distance := np.hypot(*offsets.mean(axis=0)[:2])) > _FAR_FROM_GPS:
            raise InputError(
                path,
                f"its points are {distance:,.0f} m from where the photos' GPS puts them",
                "Check its coordinate system and zone. If the GPS is wrong, set `gps: false`",
            )


def _record(control: _Control, errors: Float64, left_out: Float64, used: Mask) -> Record:
    lengths = np.linalg.norm(errors, axis=1)
    points = [
        {
            "name": point.name,
            "role": "control" if used[number] else "check" if point.is_check else "blunder",
            "marks": len(control.found[number].observations),
            "error_m": float(lengths[number]),
            "left_out_error_m": None if np.isnan(left_out[number]) else float(left_out[number]),
            "east_north_up_m": errors[number].tolist(),
        }
        for number, point in enumerate(control.points)
    ]
    independent = left_out[used & np.isfinite(left_out)]
    return {
        "file": control.listed.path.name,
        "crs": crs_text(control.listed.crs),
        "error_m": rms(lengths[used]),
        "left_out_error_m": rms(independent) if len(independent) else None,
        "check_error_m": None if control.is_control.all() else rms(lengths[~control.is_control]),
        "points": sorted(points, key=lambda point: str(point["name"])),
        "rejected": control.rejected,
    }
