import errno
import json
import threading

import numpy as np
import pytest

from nerfcore.errors import InputError
from nerfcore.formats.ply import SplatArrays, read_ply, write_ply
from nerfcore.store.atomic import atomic_path, write_text
from nerfcore.store.locks import sole_writer, try_lock
from nerfcore.store.records import Format

NOTE = Format("note", 2, "note")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    def fill_the_disk():
        with atomic_path(tmp_path / "a.txt") as partial:
            partial.write_text("half")
            raise OSError(errno.ENOSPC, "full")

    write_text(tmp_path / "a.txt", "old")
    with pytest.raises(InputError, match=r"a\.txt: there is no room.*Free some space"):
        fill_the_disk()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}


def test_a_folder_is_replaced_whole_and_what_a_killed_writer_left_is_cleared(tmp_path):
    for folder in ("out", ".out.partial"):
        write_text(tmp_path / folder / "old.txt", "")
    with atomic_path(tmp_path / "out") as partial:
        write_text(partial / "new.txt", "")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["new.txt", "out"]


def test_a_second_writer_waits_for_the_first(tmp_path):
    events = []

    def second():
        with sole_writer(tmp_path):
            events.append("second")

    thread = threading.Thread(target=second)
    with sole_writer(tmp_path):
        assert try_lock(tmp_path / ".lock") is None
        thread.start()
        thread.join(0.3)
        events.append("first")
    thread.join()
    assert events == ["first", "second"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file. Run `nerfcore note` first"),
        ('{"format": "nerfcore.no', "not a whole note file"),
        ("[1]", "not a whole note file"),
        (json.dumps({"format": "nerfcore.other", "version": 1}), "holds nerfcore.other"),
        (json.dumps({"format": "nerfcore.note", "version": 3}), "format 3.*Upgrade"),
    ],
)
def test_records_that_cannot_be_read_are_explained(tmp_path, content, message):
    if content:
        (tmp_path / "note.json").write_text(content)
    with pytest.raises(InputError, match=message):
        NOTE.read(tmp_path / "note.json")


def arrays(count, coefficients):
    random = np.random.default_rng(0)
    shapes = (3,), (3,), (4,), (), (coefficients, 3)
    return SplatArrays(*(random.random((count, *shape), np.float32) for shape in shapes))


@pytest.mark.parametrize(("count", "coefficients"), [(0, 16), (5, 1), (7, 4), (70_000, 16)])
def test_a_ply_survives_a_round_trip(tmp_path, count, coefficients):
    write_ply(tmp_path / "model.ply", arrays(count, coefficients))
    np.testing.assert_equal(
        vars(read_ply(tmp_path / "model.ply")), vars(arrays(count, coefficients))
    )


def test_the_ply_has_the_standard_layout(tmp_path):
    splats = arrays(1, 16)
    write_ply(tmp_path / "model.ply", splats)
    header, body = (tmp_path / "model.ply").read_bytes().split(b"end_header\n")
    names = [line.split()[2] for line in header.decode().splitlines() if "property float" in line]
    row = dict(zip(names, np.frombuffer(body, "<f4"), strict=True))
    assert " ".join(names[:10]) == "x y z nx ny nz f_dc_0 f_dc_1 f_dc_2 f_rest_0"
    assert (
        " ".join(names[53:]) == "f_rest_44 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
    )
    assert row["f_dc_2"] == splats.harmonics[0, 0, 2]
    assert row["f_rest_14"] == splats.harmonics[0, 15, 0]
    assert row["f_rest_15"] == splats.harmonics[0, 1, 1]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-1], "size does not fit"),
        (lambda data: data[:30], "header"),
        (lambda data: data.replace(b"opacity", b"density"), "no `opacity`"),
        (lambda data: data[:-4] + b"\xff" * 4, "not finite"),
        (lambda data: data.replace(b"version 1", b"version 9"), "Upgrade"),
    ],
)
def test_a_damaged_ply_is_refused(tmp_path, damage, message):
    path = tmp_path / "model.ply"
    write_ply(path, arrays(3, 4))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        read_ply(path)
