"""SOG and streamed SOG, as splat-transform decodes them."""

import json
import shutil
from itertools import islice

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.special import expit
from skimage.metrics import peak_signal_noise_ratio

import nerfcore
from nerfcore.formats import streamed_sog
from nerfcore.formats.ply import read_ply, write_ply
from nerfcore.products import lod
from nerfcore.products.export import export
from nerfcore.products.merging import coarser_levels

from support.commands import NERFCORE, run, splat_transform, the_error
from support.splats import meadow

CAMERAS = [
    nerfcore.Camera.looking_at(eye, (0, 0, 0), size=(96, 72)) for eye in ((6, 1, 6), (-3, -4, 5))
]


def saved(folder, splats, **options):
    write_ply(folder / "model.ply", splats, **options)
    return nerfcore.load(folder / "model.ply")


def likeness(model, decoded):
    other = nerfcore.load(decoded)
    return min(
        peak_signal_noise_ratio(model.render(camera).color, other.render(camera).color)
        for camera in CAMERAS
    )


@pytest.mark.parametrize(("count", "coefficients"), [(5000, 16), (999, 4), (17, 1), (1, 9)])
def test_a_sog_decodes_to_the_model(tmp_path, count, coefficients):
    model = saved(tmp_path, true := meadow(count, coefficients))
    export(model, tmp_path / "a.sog", "model", points=False)
    splat_transform("a.sog", "read.ply", cwd=tmp_path)
    found = read_ply(tmp_path / "read.ply")
    distances, order = KDTree(found.means).query(true.means)
    found = found.take(order)
    assert (len(set(order)), found.harmonics.shape) == (count, true.harmonics.shape)
    assert distances.max() < 5e-4
    assert abs(found.log_scales - true.log_scales).max() < 0.05
    assert abs(expit(found.opacity_logits) - expit(true.opacity_logits)).max() < 0.51 / 255
    assert abs((found.unit_rotations() * true.unit_rotations()).sum(axis=1)).min() > 1 - 1e-4
    assert likeness(model, tmp_path / "read.ply") > 38

    export(model, tmp_path / "b.sog", "model", points=False)
    assert (tmp_path / "b.sog").read_bytes() == (tmp_path / "a.sog").read_bytes()


def test_a_site_too_wide_for_one_sog_is_warned_of(tmp_path, caplog):
    splats = meadow(100)
    splats.means[:] *= 1e3
    splats.log_scales[:] = -6
    export(saved(tmp_path, splats), tmp_path / "a.sog", "model", points=False)
    assert "`nerfcore lod` is more precise" in caplog.text


def leaves(node):
    for child in node.get("children", ()):
        assert (np.array(child["bound"]["min"]) >= node["bound"]["min"]).all()
        assert (np.array(child["bound"]["max"]) <= node["bound"]["max"]).all()
        yield from leaves(child)
    if "lods" in node:
        yield node


def test_each_level_halves_the_splats_and_still_looks_like_the_model(tmp_path, monkeypatch):
    splats = meadow(8003)
    splats.means[:3] = 1e3 * np.eye(3)  # the sky
    model = saved(tmp_path, splats, antialiased=True)
    monkeypatch.setattr(lod, "_LEAF_SPLATS", 1000)
    monkeypatch.setattr(streamed_sog, "CHUNK_SPLATS", 3000)
    lod.write_lod(model, tmp_path / "lod", threads=2)
    meta = json.loads((tmp_path / "lod/lod-meta.json").read_text())
    assert (meta["counts"], meta["model"]) == ([8000, 4000, 2000, 1000], "antialiased")
    assert json.loads((tmp_path / "lod" / meta["environment"]).read_text())["count"] == 3

    ends = [0] * len(meta["filenames"])
    for leaf in leaves(meta["tree"]):
        for run_ in leaf["lods"].values():
            assert run_["offset"] == ends[run_["file"]]
            ends[run_["file"]] += run_["count"]
    files = (json.loads((tmp_path / "lod" / name).read_text()) for name in meta["filenames"])
    assert ends == [file["count"] for file in files]
    assert len(ends) == 7

    for level, least in enumerate((38, 28, 24, 21)):
        splat_transform(f"--select-lod={level}", "lod/lod-meta.json", "read.ply", cwd=tmp_path)
        decoded = read_ply(tmp_path / "read.ply")
        write_ply(tmp_path / "read.ply", decoded, antialiased=True)
        assert len(decoded.means) - meta["counts"][level] in (0, 3)
        assert likeness(model, tmp_path / "read.ply") > least


def test_merged_splats_have_the_moments_of_samples_from_their_members():
    splats, random = meadow(8), np.random.default_rng(0)
    splats.opacity_logits[:] -= 3
    (merged,) = islice(coarser_levels(splats), 2, 3)
    masses = expit(splats.opacity_logits) * np.sort(splats.scales())[:, 1:].prod(axis=1)
    members = random.choice(8, 400_000, p=masses / masses.sum())
    offsets = splats.axes()[members] @ random.normal(size=(len(members), 3, 1))
    samples, (axes,) = splats.means[members] + offsets[..., 0], merged.axes()
    np.testing.assert_allclose(merged.means[0], samples.mean(axis=0), atol=0.03)
    np.testing.assert_allclose(axes @ axes.T, np.cov(samples.T), atol=0.15)
    np.testing.assert_allclose(merged.harmonics[0], splats.harmonics[members].mean(0), atol=0.01)
    mass = expit(merged.opacity_logits[0]) * np.sort(merged.scales()[0])[1:].prod()
    assert mass == pytest.approx(masses.sum(), rel=1e-4)


def test_splats_at_one_place_are_merged_too():
    splats = meadow(101)
    splats.means[:] = 0
    levels = list(islice(coarser_levels(splats), 8))
    assert [len(level.means) for level in levels] == [51, 26, 13, 7, 4, 2, 1, 1]
    assert all(level.finite().all() for level in levels)


def test_lod_replaces_its_own_folder_and_no_other(tmp_path):
    model = saved(tmp_path, meadow(50))
    for _ in range(2):
        lod.write_lod(model, tmp_path / "out")
    shutil.copytree(tmp_path / "out/0_0", tmp_path / "sogs/0_0")
    (tmp_path / "out/0_0/notes.txt").touch()
    (tmp_path / "products/lod/mine").mkdir(parents=True)
    causes = {"out": "holds 0_0/notes", "sogs": "holds 0_0", "products/lod": "holds mine"}
    for out, cause in (causes | {".": "the model itself"}).items():
        with pytest.raises(nerfcore.InputError, match=cause):
            lod.write_lod(model, tmp_path / out)
    with pytest.raises(nerfcore.InputError, match="is a folder"):
        export(model, (tmp_path / "sogs").rename(tmp_path / "a.sog"), "model", points=False)
    assert (tmp_path / "out/lod-meta.json").exists()
    assert "--out" in the_error(run([*NERFCORE, "lod", "model.ply"], expect=2, cwd=tmp_path))
