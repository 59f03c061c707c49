import pytest

from nerfcore.config.folders import StudyFolder

from support.captures import colmap_capture
from support.commands import made_once
from support.training import small
from support.workflow import snakemake


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Finished, for tests that leave it as it is."""

    def make(folder):
        (colmap_capture(folder / "capture") / "images/cut.png").write_text("damaged")
        runs = {
            "splat": small(),
            "field": small(model="hashgrid"),
            "tiled": small(strategy="segments", segments=2, steps=60),
        }
        snakemake(folder, {"scenes": {"<b >vase": {"path": "capture"}}, "runs": runs})

    return StudyFolder(made_once(tmp_path_factory, "published", make) / "results")


@pytest.fixture(scope="session")
def runs(study):
    return lambda name: study.run("<b >vase", name)
