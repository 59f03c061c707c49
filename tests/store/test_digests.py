import hashlib
import os

from nerfcore.store import digests


def test_a_file_is_read_again_only_if_it_may_have_changed(tmp_path, monkeypatch):
    reads, real = [], digests.file_digest
    monkeypatch.setattr(digests, "file_digest", lambda path: reads.append(path) or real(path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".snakemake").mkdir()
    (file := tmp_path / "a").write_bytes(b"one")

    def found():
        return digests.file_digests(tmp_path, ["a", "absent"])

    assert found() == found() == {"a": hashlib.sha256(b"one").hexdigest(), "absent": None}
    assert len(reads) == 2  # it is so young that it could change without a trace
    monkeypatch.setattr(digests, "_SETTLED_NS", 0)
    assert found() == found()
    assert len(reads) == 3

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_bytes(b"two")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert found()["a"] == hashlib.sha256(b"two").hexdigest()
