"""Which edition of the presets a folder goes by, so that an upgrade retrains nothing."""

from pathlib import Path

from nerfcore.config.folders import RunFolder, StudyFolder
from nerfcore.errors import InputError
from nerfcore.store.records import Format

# A released edition never changes, as the folders that began with it keep it.
EDITIONS = 1, 2
NEWEST_EDITION = EDITIONS[-1]
EDITION = Format("edition", 1, "run")
_UNRECORDED = 1  # that of the release which kept no such record


def study_edition(study: StudyFolder) -> int:
    """The one that the folder began with, or the newest for a new folder."""
    if study.edition.exists():
        return _read(study.edition)
    runs = (RunFolder(root) for root in study.runs.glob("*/*"))
    began = study.stamps.exists() or any(_is_unrecorded(run) for run in runs)
    return _UNRECORDED if began else NEWEST_EDITION


def begin_study(study: StudyFolder, edition: int) -> None:
    """Call before anything else is written."""
    if not study.edition.exists():
        EDITION.write(study.edition, {"edition": _UNRECORDED if study.stamps.exists() else edition})


def run_edition(run: RunFolder) -> int:
    """For a stage that is run by hand: the run's last one, or else its study's."""
    if run.edition.exists():
        return _read(run.edition)
    if _is_unrecorded(run):
        return _UNRECORDED
    study = StudyFolder(run.root.absolute().parent.parent.parent)
    return study_edition(study) if study.internal.is_dir() else NEWEST_EDITION


def record_run(run: RunFolder, edition: int) -> None:
    """Call before anything else is written, with the folder's lock."""
    EDITION.write(run.edition, {"edition": edition})


def _is_unrecorded(run: RunFolder) -> bool:
    begun = run.checkpoints, run.training, run.partition
    return not run.edition.exists() and any(path.exists() for path in begun)


def _read(path: Path) -> int:
    edition = EDITION.read(path).get("edition")
    if not isinstance(edition, int):
        raise EDITION.damaged(path, "it names no edition")
    if edition not in EDITIONS:
        raise InputError(path, f"names edition {edition} of the presets", "Upgrade nerfcore")
    return edition
