"""Configs and sheets, as people and their programs save them."""

from pathlib import Path

import pytest

from nerfcore.config.yaml_file import read_config
from nerfcore.errors import InputError
from nerfcore.study.config import parse_study

CONFIG = (
    'output: ~/out\r\nscenes:\r\n  é: {path: p, max_size: "480"}\r\nruns:\r\n  a: {steps: 1e5}\r\n'
)


def studied(path, content, encoding="utf-8"):
    path.write_bytes(content.encode(encoding))
    given = (
        read_config(path) if path.suffix == ".yaml" else {"scenes": str(path), "runs": {"a": {}}}
    )
    return parse_study(given, path.name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_from_windows_just_works(tmp_path, encoding):
    study = studied(tmp_path / "my.yaml", CONFIG, encoding)
    assert study.output == Path.home() / "out"
    assert (study.scenes["é"].max_size, study.runs["a"].steps) == (480, 100_000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONFIG.replace("1e5", "0100"), "`0100` on line 5 is no plain number"),
        (CONFIG.replace("1e5", "'30,000'"), "without separators"),
        (CONFIG.replace("path: p", "path: 2024_01"), "`2024_01` on line 3 needs quotes"),
        ("a: " + "[" * 100_000, "nested more than 20 deep"),
        ("a: &a [*a]", "contains itself"),
        (
            "k0: &k0 [1]\n"
            + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n},' * 9}]\n" for n in range(12)),
            "more than 1,000,000",
        ),
    ],
    ids=["octal", "thousands", "name", "deep", "cycle", "aliases"],
)
def test_what_yaml_would_misread_or_choke_on_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        studied(tmp_path / "my.yaml", content)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ('name,path,max_size\nfée,"a, b",480\n007,c,\n', "utf-8"),
        (
            "\ufeffsep=;\r\nOur sites;;\r\n;;\r\n Name ;Path;Max size;Notes\r\n"
            "fée;a, b;480.0;x\r\n007;c\r\n;;\r\n",
            "utf-8",
        ),
        ("path\tscene\tmax_size\t\ra, b\tfée\t480\t\rc\t007\t\t\r", "utf-16"),
        ("name;path;max_size\nfée;a, b;480\n007;c;\n", "cp1252"),
        ("Sites: name, path, size\nname;path;max_size\nfée;a, b;480\n007;c;\n", "utf-8"),
        ('"name"|"path"|"max_size"\n"fée"|"a, b"|"480"\n"007"|"c"|""\n', "utf-16"),
    ],
)
def test_scenes_come_from_a_sheet(tmp_path, content, encoding):
    scenes = studied(tmp_path / "scenes.csv", content, encoding).scenes
    found = [(name, scene.path, scene.max_size) for name, scene in scenes.items()]
    assert found == [("fée", "a, b", 480), ("007", "c", 1600)]


def test_a_sheet_of_one_column_is_not_split(tmp_path):
    scenes = studied(tmp_path / "scenes.csv", "path\na, b\nc; d\n").scenes
    assert [scene.path for scene in scenes.values()] == ["a, b", "c; d"]


def test_an_encoding_is_never_guessed(tmp_path):
    # In cp1252, the name's bytes happen to be valid UTF-8 too.
    sheet = studied(tmp_path / "scenes.csv", "name,path\nCAFÉ’s,fée\n", "cp1252")  # noqa: RUF001
    assert list(sheet.scenes) == ["CAFÉ’s"]  # noqa: RUF001
    with pytest.raises(InputError, match=r"my\.yaml: is not UTF-8"):
        studied(tmp_path / "my.yaml", CONFIG, "cp1252")
    with pytest.raises(InputError, match="is not UTF-8"):  # although it is marked as such
        studied(tmp_path / "scenes.csv", "ï»¿path\nfée\n", "cp1252")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("name,folder\na,b\n", "no column `path`"),
        ("name,path,max_sise\na,b,1\n", "unknown column `max_sise`.*`max_size`"),
        ("name,path\na,b,c\n", "line 2: `c` is in no column"),
        ("path\nx/a\ny/a\n", "line 3: the scene `a` comes a second time"),
        ("path;max_size\na;1.600\n", "line 2: `max_size` cannot be '1.600'"),
    ],
)
def test_a_faulty_sheet_is_explained(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        studied(tmp_path / "scenes.csv", content)
