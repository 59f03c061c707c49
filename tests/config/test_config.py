import fnmatch

import pytest

from nerfcore.config.scene import Scene
from nerfcore.config.yaml_file import read_config
from nerfcore.errors import InputError
from nerfcore.methods.registry import known_methods, parse_run
from nerfcore.study.config import parse_study
from nerfcore.study.reference import generated_files

from support.commands import REPOSITORY


def study(scene=None, run=None, **top):
    given = {"scenes": {"fox": scene or {"path": "fox"}}, "runs": {"a": run}} | top
    return parse_study(given, "my.yaml")


def test_runs_cover_every_scene_unless_they_list_some():
    scenes = {"b": {"path": "b"}, 2024: {"path": "a"}}
    parsed = study(scenes=scenes, runs={"all": {}, "one": {"scenes": [2024]}})
    assert parsed.pairs() == [("b", "all"), ("2024", "all"), ("2024", "one")]


def test_keys_override_their_preset():
    run = study(run={"preset": "quick", "steps": 5}).runs["a"]
    assert (run.steps, run.ssim_weight) == (5, run.preset_keys("quick", 2)["ssim_weight"])
    assert study(run={"preset": "paper"}).runs["a"].steps == 30_000


def test_a_key_of_the_classic_densifier_brings_that_densifier():
    assert study().runs["a"].densify == "error"
    assert study(run={"densify_threshold": 4e-4}).runs["a"].densify == "classic"


def test_only_what_decides_the_model_is_in_its_identity():
    same = {"checkpoint_every": 3, "cache_memory_mb": 9, "device": "cpu", "scenes": ["x"]}
    assert parse_run(same, "").identity() == parse_run({}, "").identity()
    assert parse_run({"seed": 1}, "").identity() != parse_run({}, "").identity()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"run": {"step": 5}}, "my.yaml, runs.a: unknown key `step`.*nearest.*`steps`"),
        ({"scene": {"pth": "x"}}, "scenes.fox: unknown key `pth`.*`path`"),
        ({"outptu": "x"}, "unknown key `outptu`.*`output`"),
        ({"run": {"scenes": ["fix"]}}, "unknown scene `fix`.*`fox`"),
        ({"run": {"preset": "quik"}}, "`preset` cannot be 'quik'.*'quick' or 'paper'"),
        ({"run": {"steps": 0}}, "`steps` cannot be 0"),
        ({"run": {"steps": True}}, "`steps` cannot be True"),
        ({"run": {"sh_degree": 4}}, "`sh_degree` cannot be 4"),
        ({"run": {"scale_lr": float("nan")}}, "`scale_lr` cannot be nan"),
        ({"run": {"nodes": 2}}, "Several ranks need a `strategy`"),
        ({"run": {7: 1}}, "unknown key `7`"),
        ({"run": "quick"}, "'quick' is not a mapping"),
        ({"scene": {"max_size": 100}}, "a `path` or a `builtin`"),
        ({"scenes": {"../up": {"path": "x"}}}, "cannot name a folder"),
        ({"runs": {"<a>": {}}}, "would read a variable"),
        ({"output": "{a}"}, "braces in `output`"),
        ({"run": {"model": "hashgird"}}, "unknown model `hashgird`.*`hashgrid`"),
        ({"run": {"precision": "bf16"}}, "`precision` does not apply to `model: splat`"),
        ({"run": {"model": "voxels", "precision": "bf16"}}, "no network"),
        ({"run": {"model": "voxels", "voxel_resolution": 101}}, "a whole number"),
        ({"run": {"init_from": "aa"}}, "unknown run or model file `aa`"),
        ({"runs": {"a": {"init_from": "b"}, "b": {"init_from": "a"}}}, "a from b from a"),
        ({"runs": {"a": {"init_from": "b"}, "b": {"model": "mlp"}}}, "another `model`"),
        ({"runs": {}}, "runs: there are none"),
    ],
)
def test_mistakes_are_explained(given, message):
    with pytest.raises(InputError, match=message):
        study(**given)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("runs:\n  a: {}\n  a: {}\n", "`a` comes a second time on line 3"),
        ("a: [", "not valid YAML"),
        ("runs: {1.10: {}}", "`1.10` on line 1 needs quotes"),
    ],
)
def test_faulty_files_are_explained(tmp_path, text, message):
    (tmp_path / "my.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "my.yaml")


def test_the_generated_reference_is_up_to_date():
    for path, text in generated_files(REPOSITORY).items():
        assert path.read_text() == text, "run `make docs`"
    page = (REPOSITORY / "docs/configuration.md").read_text()
    assert all(
        f"| `{key}` |" in page
        for kind in (Scene, *(kind for kind in known_methods().values() if kind.has_presets))
        for key in kind.model_fields
    )


@pytest.mark.parametrize(
    "path", sorted(REPOSITORY.glob("config/*.yaml")), ids=lambda path: path.stem
)
def test_the_ready_studies_are_valid_and_their_plots_name_their_runs(path):
    parsed = parse_study(read_config(path), path.name)
    for plot in parsed.publishing.plots:
        assert all(fnmatch.filter(parsed.runs, pattern) for pattern in plot.runs)


def test_a_protocol_sets_what_it_needs_and_refuses_the_rest():
    named = {"path": "sets/room", "protocol": "mipnerf360"}
    assert study(named).scenes["fox"].images == "images_2"
    with pytest.raises(InputError, match="decides `max_size`"):
        study(named | {"max_size": 800})
    with pytest.raises(InputError, match="`images_4` outdoors"):
        study(named | {"path": "mine"})


@pytest.mark.parametrize(
    ("run", "message"),
    [
        ({"segments": 3}, "`segments` needs `strategy: segments`"),
        (
            {"model": "hashgrid", "strategy": "grendel"},
            "`model: hashgrid` has no strategy `grendel`",
        ),
        ({"model": "hashgrid", "gradient_accumulation": "bucketed"}, "Only splats"),
        ({"model": "hashgrid", "init_from": "coarse"}, "`grid_resolution: 64`, `hash_levels: 12`"),
    ],
)
def test_work_that_cannot_be_spread_so_is_refused_before_any_job(run, message):
    runs = {"coarse": {"model": "hashgrid", "preset": "quick"}, "run": run}
    with pytest.raises(InputError, match=message):
        parse_study({"scenes": {"s": {"path": "s"}}, "runs": runs}, "my.yaml")
