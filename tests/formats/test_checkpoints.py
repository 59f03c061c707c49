import pytest
import torch

from nerfcore.formats.checkpoints import Checkpoint, Checkpoints


def saved(folder, *steps, identity="a"):
    checkpoints = Checkpoints(folder, {"run": identity})
    checkpoints.load_newest()
    for step in steps:
        checkpoints.save(Checkpoint(step, {"x": torch.full((500,), float(step))}, {"at": step}))
    return sorted(folder.iterdir())


def newest(folder, identity="a"):
    return Checkpoints(folder, {"run": identity}).load_newest()


def test_the_newest_two_are_kept(tmp_path):
    paths = saved(tmp_path, 1, 2, 30)
    assert [path.name for path in paths] == [f"step-0000000{n}.safetensors" for n in ("02", "30")]
    checkpoint = newest(tmp_path)
    assert (checkpoint.step, checkpoint.record) == (30, {"at": 30})
    assert (checkpoint.tensors["x"] == 30).all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:-9],
        lambda data: data[:-9] + bytes(9),
        lambda data: data.replace(b'at\\": 2', b'at\\": 3'),
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, caplog, damage):
    _, last = saved(tmp_path, 1, 2)
    last.write_bytes(damage(last.read_bytes()))
    assert newest(tmp_path).step == 1
    assert f"{last} is damaged" in caplog.text


def test_checkpoints_of_other_settings_are_ignored_and_kept_until_there_is_a_new_one(tmp_path):
    saved(tmp_path, 5, 6)
    assert newest(tmp_path, "b") is None
    assert newest(tmp_path).step == 6
    assert len(saved(tmp_path, 1, identity="b")) == 1
    assert newest(tmp_path, "b").step == 1
