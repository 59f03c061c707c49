"""Surveys through the workflow."""

import csv
import json

import numpy as np
import pytest

import nerfcore
from nerfcore.capture.georeference.posing import placed_by_control
from nerfcore.config import products
from nerfcore.config.folders import SceneFolder, StudyFolder
from nerfcore.config.scene import SceneSettings
from nerfcore.errors import InputError
from nerfcore.freshness.scenes import SceneRecords
from nerfcore.products.survey.stage import make_product
from nerfcore.study.config import parse_study
from nerfcore.study.plan import Plan
from nerfcore.study.stages import Stages

from support import aerial
from support.captures import colmap_capture, imported
from support.training import record, scored, segmented, trained
from support.workflow import jobs, snakemake

ALL = ["mesh", "orthophoto", "elevation", "points"]


def due(folder, scene, **run):
    config = {"output": str(folder / "results"), "scenes": {"s": scene}, "runs": {"a": run}}
    stages = Stages(Plan(parse_study(config, "my.yaml")))
    return {stage.name: stage.reason for stage in stages.in_order() if stage.is_due}


def test_what_cannot_be_made_is_refused_while_planning(tmp_path, monkeypatch):
    scene = {"path": str(colmap_capture(tmp_path / "vase"))}
    assert "mesh" in due(tmp_path, scene, model="hashgrid", products="mesh")
    for keys, run, message in [
        (scene, {"products": "points"}, "no place on Earth.*fewer than 3.*Add a gcp_list.txt"),
        ({"builtin": "still-life"}, {"products": "elevation"}, "no place on Earth"),
        (scene, {"model": "hashgrid", "products": "orthophoto"}, "is made from splats"),
        (scene | {"crs": "UTM"}, {}, "scenes.s: `UTM` is no coordinate system"),
        (scene | {"control_points": "mine.txt"}, {}, "mine.txt: no such file"),
        (
            scene | {"crs": "+proj=utm +zone=33 +ellps=bessel +nadgrids=no.gsb"},
            {},
            "PROJ cannot convert",
        ),
        ({"builtin": "moving"}, {"model": "dynamic", "products": "mesh"}, "moves has no mesh"),
        (scene | {"holdout": 1}, {}, "leaves no photo to train on"),
    ]:
        with pytest.raises(InputError, match=message):
            due(tmp_path, keys, **run)
    (tmp_path / "vase/gcp_list.txt").write_text("EPSG:32633\n")
    with pytest.raises(InputError, match="too few control points"):
        due(tmp_path, scene, products="points")
    assert "import" in due(tmp_path, scene)
    marks = [f"{x} {y} 0 1 1 {photo}.jpg" for x, y in ((0, 0), (0, 9), (9, 0)) for photo in "ab"]
    (tmp_path / "vase/gcp_list.txt").write_text("\n".join(["EPSG:32633", *marks]))
    with pytest.raises(InputError, match=r"line 2: the capture has no photo `a\.jpg`"):
        due(tmp_path, scene | {"control_points": "gcp_list.txt"})
    monkeypatch.setattr(products, "find_spec", lambda name: name != "trimesh")
    with pytest.raises(InputError, match=r"`mesh` needs trimesh.*pip install '.\[survey\]'"):
        due(tmp_path, scene, products="mesh")


def test_a_list_that_nobody_asked_for_only_earns_a_warning(tmp_path, caplog):
    (tmp_path / "gcp_list.txt").write_text("EPSG:32633\n")
    scene, noted = SceneFolder(tmp_path / "scene"), {}
    with placed_by_control(tmp_path, scene, "auto", False, noted):
        assert "control points are not used" in caplog.text
    records = SceneRecords(scene)
    records.write("map", {}, {}, noted)
    assert records.why_other_control(tmp_path / "gcp_list.txt", needs_place=False) is None
    assert "were not used" in records.why_other_control(tmp_path / "gcp_list.txt", needs_place=True)
    with pytest.raises(InputError), placed_by_control(tmp_path, scene, "auto", True, {}):
        pass


@pytest.mark.parametrize(("every", "count", "split"), [(0, 0, "none"), (3, 6, "every 3rd by name")])
def test_holdout_decides_the_split(tmp_path, every, count, split):
    scene = imported(colmap_capture(tmp_path / "vase"), tmp_path / "scene", holdout=every)
    manifest = json.loads(scene.manifest.read_text())
    assert (len(manifest["held_out"]), manifest["protocol"]["split"]) == (count, split)
    assert (scored(scene, trained(scene, tmp_path / "run", steps=5)) is None) == (every == 0)


@pytest.mark.slow
def test_geometry_gives_truer_depth_whole_and_in_segments(tmp_path):
    scene = imported(aerial.posed_capture(tmp_path / "capture", 120), tmp_path / "scene")
    keys, errors = {"steps": 500, "max_gaussians": 8000}, {}
    for name, folder in {
        "plain": trained(scene, tmp_path / "a", **keys),
        "whole": trained(scene, tmp_path / "b", geometry=True, **keys),
        "fused": segmented(scene, tmp_path / "c", geometry=True, segments=2, **keys)[0],
    }.items():
        scored(scene, folder)
        errors[name] = json.loads(folder.metrics.read_text())["depth"]["median_error"]
        assert ("geometry" in record(folder)["phases"]) == (name != "plain")
    assert max(errors["whole"], errors["fused"]) < min(0.01, 0.8 * errors["plain"]), errors


@pytest.mark.slow
def test_a_flight_becomes_its_products(tmp_path):
    scene = {"builtin": "aerial", "holdout": 0, "max_features": 1000}
    run = {"preset": "quick", "steps": 1000, "max_gaussians": 60_000, "geometry": True}
    run |= {"products": ALL}
    output = snakemake(tmp_path, {"scenes": {"s": scene}, "runs": {"a": run}})
    assert set(ALL) < {name for name, *_ in jobs(output)}
    study = StudyFolder(tmp_path / "results")
    folder, frame = study.run("s", "a"), study.scene("s").frame

    shifts = aerial.orthophoto_shifts(folder.product("orthophoto"))
    heights = aerial.height_errors(folder.product("elevation"))
    f_score = aerial.mesh_f_score(folder.product("mesh"), frame, threshold=0.25)
    print(f"shifts: {np.quantile(shifts, [0.5, 0.95, 1])} px of {len(shifts)} squares")
    print(f"heights: {np.median(heights):.3f} m; F-score: {f_score:.3f}")
    assert np.quantile(shifts, 0.95) < 2
    assert np.median(heights) < 0.15
    assert f_score > 0.9

    (row,) = csv.DictReader(study.table_files["csv"].read_text().splitlines())
    assert (row["psnr"], row["status"]) == ("", "done")
    assert 0 < float(row["control_error"]) <= float(row["control_left_out_error"]) < 0.1
    page = study.report.read_text()
    assert "<td>target6</td>" in page
    for name in ALL:
        assert f'href="../runs/s/a/products/{folder.product(name).name}"' in page
        assert (study.report.parent / f"scene-0/run-0/{name}.png").is_file()

    assert not due(tmp_path, scene, **run)
    assert set(due(tmp_path, scene | {"crs": "EPSG:32632"}, **run)) == {*ALL[1:], "report"}
    with (study.scene("s").builtin_capture / "gcp_list.txt").open("a") as file:
        file.write("# checked\n")
    assert due(tmp_path, scene, **run)["map"] == "gcp_list.txt changed"


@pytest.mark.slow
def test_a_field_gives_a_mesh(tmp_path):
    scene = imported(aerial.posed_capture(tmp_path / "capture", 120), tmp_path / "scene")
    folder = trained(scene, tmp_path / "run", model="hashgrid", steps=400, target_samples=16384)
    model = nerfcore.load(folder.root, scene=scene.root)
    make_product("mesh", model, SceneSettings(), tmp_path / "mesh.ply")
    assert aerial.mesh_f_score(tmp_path / "mesh.ply", scene.frame, threshold=1.5) > 0.8
