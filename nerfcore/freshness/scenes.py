"""The records of a scene's stages: `provenance/STAGE.json`.

Each holds its stage's `settings`, the digests of its `outputs`, and as `inputs` those of the
records before it. The `inputs` of `ingest` are the capture's files.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from nerfcore.capture.discovery.survey import Survey
from nerfcore.capture.georeference.finding import CONTROL_DIGEST, CONTROL_UNUSED
from nerfcore.config.folders import SceneFolder
from nerfcore.config.scene import STAGE_KEYS, Scene
from nerfcore.freshness import first_release
from nerfcore.freshness.reasons import (
    NOT_RUN,
    read_record,
    why_damaged,
    why_missing,
    why_no_record,
    why_other_files,
    why_other_settings,
)
from nerfcore.provenance import PROVENANCE, circumstances, hardware
from nerfcore.store.digests import Digests, file_digests, tree_digests
from nerfcore.store.records import Record, digest
from nerfcore.store.results import CACHE

_POSING = "map", "import"  # a scene's poses come from one of these
_KEYS = STAGE_KEYS | {"pairs": STAGE_KEYS["matches"], "dataset": []}


def stage_outputs(scene: SceneFolder, name: str) -> list[Path]:
    """The first stands for the stage. `name` may be a part's, as `cache-3-of-8`."""
    stage, _, part = name.partition("-")
    if part:
        return [scene.part(stage, part)]
    # images.csv is left out: it is there to be opened in a spreadsheet, which may save it.
    poses = [scene.poses, scene.sparse, scene.frame]
    return {
        "builtin": [scene.builtin_capture],
        "ingest": [scene.ingest, scene.frames],
        "features": [scene.features],
        "pairs": [scene.pairs],
        "matches": [scene.matches],
        "cut": [scene.cut],
        "map": poses,
        "import": poses,
        "cache": [scene.manifest, scene.cache],
        "dataset": [scene.held_out_cameras, scene.dataset],
    }[stage]


def capture_digests(survey: Survey) -> Digests:
    return dict.fromkeys(survey.missed, "skipped") | file_digests(survey.root, survey.used_files)


class SceneRecords:
    """Each is read once. `settings` are always those that differ from their defaults."""

    def __init__(self, scene: SceneFolder) -> None:
        self._scene = scene
        self.read = cache(lambda name: read_record(PROVENANCE, scene.record(name)))
        self._link = cache(self._digest_of)

    def _digest_of(self, name: str) -> str | None:
        if (record := self.read(name)) is None:
            return None
        return digest(
            [record["settings"], record.get("inputs", record["finished"]), record.get("outputs")]
        )

    def before(self, name: str) -> list[str]:
        """The stages that this one would be made from, as the folder now stands."""
        stage, _, part = name.partition("-")
        if stage == "import":  # matches give points, if they are of these photos
            is_matched = self.read("matches") and not self.why_broken("matches")
            return ["ingest", "matches"] if is_matched else ["ingest"]
        posing = "import" if self.read("import") else "map"
        return {
            "features": ["ingest"],
            "pairs": ["features"],
            "matches": ["pairs"] if part else ["features"],
            "cut": ["matches"],
            "map": ["cut"] if part else ["matches"],
            "cache": [posing],
        }.get(stage, [])

    def inputs(self, name: str) -> Digests:
        """Take these before the work, so that a change during it is not missed."""
        if name == "dataset":  # by its contents, which a repair leaves as they were
            return {"cache": (self.manifest or {}).get("digest")}
        return {earlier: self._link(earlier) for earlier in self.before(name)}

    @property
    def manifest(self) -> Record | None:
        return read_record(CACHE, self._scene.manifest)

    def write(
        self, name: str, settings: Record, inputs: Digests, noted: Record | None = None
    ) -> None:
        record = {"settings": _resolved(name, settings), "inputs": inputs, **(noted or {})}
        outputs = stage_outputs(self._scene, name) + [self._scene.control] * (name in _POSING)
        record["outputs"] = tree_digests(self._scene.root, outputs)
        if name in _POSING:
            for other in _POSING:
                self._scene.record(other).unlink(missing_ok=True)
        PROVENANCE.write(self._scene.record(name), record | circumstances([hardware()]))

    def note_repair(self) -> None:
        if (record := self.read("cache")) and "outputs" in record:
            outputs = tree_digests(self._scene.root, [self._scene.cache])
            PROVENANCE.write(self._scene.record("cache"), record | {"outputs": outputs})

    def why_stale(
        self, name: str, settings: Record | None, before: Sequence[str] = ()
    ) -> str | None:
        """By its own record alone. With no `settings`, any will do."""
        if (record := self.read(name)) is None:
            if name == "builtin" and first_release.has_builtin(self._scene, settings):
                return None
            return why_no_record(self._scene.record(name))
        if settings is not None:
            # Release 0.1.0 imported poses without GPS, whatever the key said.
            unread = {"gps": settings.get("gps", True)} if name == "import" else {}
            then = _resolved(name, {}) | unread | record["settings"]
            if reason := why_other_settings(then, _resolved(name, settings)):
                return reason
        if name == "dataset" and record["inputs"] != self.inputs(name):
            return "the cache has changed"
        if name == "import" and "matches" in record.get("inputs", ()) and "matches" not in before:
            return "it was given matches that the config does not ask for"
        for earlier in before:
            if "inputs" in record:
                holds = record["inputs"].get(earlier, "") == self._link(earlier)
            else:
                holds = first_release.follows(record, self.read(earlier))
            if not holds:
                return f"it was not made from the present result of `{earlier}`"
        return None

    def why_broken(self, name: str, settings: Record | None = None) -> str | None:
        """By the whole chain of records that leads to it."""
        record = self.read(name) or {}
        before = self.before(name) if "inputs" not in record else list(record["inputs"])
        before = [] if name == "ingest" or not record else before
        reasons = (self.why_broken(earlier, settings) for earlier in before)
        return self.why_stale(name, settings, before) or next(filter(None, reasons), None)

    def why_other_capture(self, survey: Survey) -> str | None:
        if (record := self.read("ingest")) is None:
            return NOT_RUN
        if "inputs" not in record:
            return first_release.why_other_capture(self._scene, survey)
        return why_other_files(record["inputs"], capture_digests(survey))

    def why_other_control(self, file: Path | None, needs_place: bool) -> str | None:
        """Poses from before control points were read stand, until a product needs their place."""
        record = self.read("import") or self.read("map") or {}
        if CONTROL_DIGEST not in record:
            is_wanted = needs_place and (file or self.read("import"))
            return "its control points and GPS were not used" if is_wanted else None
        if needs_place and record.get(CONTROL_UNUSED):
            return "its control points were not used"
        now = {file.name: file_digests(file.parent, [file.name])[file.name]} if file else {}
        name, then = file.name if file else "the control points' file", record[CONTROL_DIGEST]
        return why_other_files({name: then} if then else {}, now)

    def why_damaged(self, name: str) -> str | None:
        """Of the cache, only its manifest: the rest is repaired, which disturbs no run."""
        paths, outputs = stage_outputs(self._scene, name), (self.read(name) or {}).get("outputs")
        if outputs is None:
            return why_missing(paths if name in _POSING else paths[:1])
        if name == "cache":
            manifest = str(self._scene.manifest.relative_to(self._scene.root))
            outputs = {manifest: outputs[manifest]}
        return why_damaged(self._scene.root, outputs)

    def why_repair(self) -> str | None:
        if (manifest := self.manifest) is None:
            return None
        if self._scene.damage.exists():
            return "a job found the cache damaged"
        outputs = (self.read("cache") or {}).get("outputs")
        if outputs is not None:
            return why_damaged(self._scene.root, outputs)
        return first_release.why_repair(self._scene, manifest)


def _resolved(name: str, settings: Record) -> Record:
    # The pairs are given to the parts of `matches`, which need no key.
    keys = [] if name.startswith("matches-") else _KEYS[name.partition("-")[0]]
    return {key: settings.get(key, Scene.model_fields[key].default) for key in keys}
