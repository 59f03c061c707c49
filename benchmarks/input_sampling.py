"""How long a field waits for its rays, with each sampler, from memory and from a large cache.

Training gets all cores but one, which is left to the producer.
"""

import tempfile
from pathlib import Path

from runs import prepare, real_capture, score, train

from nerfcore.cache.reader import Cache
from nerfcore.cli.options import allotted_threads

KEYS = {"model": "hashgrid", "preset": "quick", "steps": 600, "target_samples": 1 << 15}


def main() -> None:
    threads = f"--threads={max(1, allotted_threads() - 1)}"
    with tempfile.TemporaryDirectory() as name:
        scene = prepare(real_capture("lego"), Path(name), max_size=230)
        cache = Cache(scene)
        size_mb = sum(map(cache.view_bytes, cache.training)) / 2**20
        print(f"\n{size_mb:.0f} MiB of training pixels, {KEYS}, {threads}")
        print(f"{'budget':>10}  {'sampler':12}{'seconds':>8}{'waiting':>9}{'PSNR':>7}")
        for budget in (2048, max(1, int(size_mb / 10))):
            for sampler in ("pipelined", "synchronous"):
                folder = Path(name) / f"{sampler}-{budget}"
                keys = KEYS | {"cache_memory_mb": budget, "input_sampling": sampler}
                record = train(scene, folder, keys, threads)
                share = record["phases"]["input"] / record["seconds"]
                row = f"{budget:6} MiB  {sampler:12}{record['seconds']:8.1f}{share:9.2%}"
                print(f"{row}{score(scene, folder):7.2f}", flush=True)


if __name__ == "__main__":
    main()
