"""What the occupancy grid and early stopping save on a trained field, and what they cost.

It renders every 17th pixel of each held-out view, with them and by a dense march.
"""

import argparse
import math
import time
from pathlib import Path
from statistics import fmean

import torch

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import RunFolder, SceneFolder
from nerfcore.geometry.rays import RayCaster
from nerfcore.methods.field.files import load_field
from nerfcore.methods.field.model import FieldModel

EVERY = slice(None, None, 17)


@torch.no_grad()
def measure(model: FieldModel, cache: Cache) -> tuple[float, float, float, float]:
    """Samples shaded and densities asked for, each for a ray; PSNR; and seconds."""
    caster, background = (
        RayCaster(cache.cameras, model.space),
        torch.full((3,), 1.0 * cache.has_alpha),
    )
    rays = samples = queries = 0
    scores, start = [], time.perf_counter()
    for view in cache.held_out:
        chosen = caster.whole_view(view)[EVERY]
        sampling = model.sample(chosen)
        color = model.shade(chosen, sampling.samples, background).color
        truth = cache.read(view).pixels.flatten(0, 1)[EVERY] / 255
        if cache.has_alpha:
            truth = background.lerp(truth[:, :3], truth[:, 3:])
        scores.append(-10 * math.log10((color.clamp(0, 1) - truth).square().mean()))
        rays, samples = rays + len(chosen), samples + len(sampling.samples)
        queries += sampling.queries
    return samples / rays, queries / rays, fmean(scores), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, help="OUTPUT/scenes/SCENE")
    parser.add_argument(
        "run", type=Path, help="OUTPUT/runs/SCENE/RUN, a field with `sampler: grid`"
    )
    arguments = parser.parse_args()
    cache = Cache(SceneFolder(arguments.scene))
    model = load_field(RunFolder(arguments.run).field, torch.device("cpu"))

    results = {"grid and early stop": measure(model, cache)}
    model.grid.occupied.fill_(True)
    model.run = model.run.model_copy(update={"early_stop": 0, "alpha_threshold": 0})
    results["dense"] = measure(model, cache)
    print(f"{'a ray':20}{'shaded':>8}{'queried':>9}{'removed':>9}{'PSNR':>7}{'seconds':>9}")
    for name, (samples, queries, psnr, seconds) in results.items():
        removed = 1 - max(samples, queries) / results["dense"][0]
        print(f"{name:20}{samples:8.1f}{queries:9.1f}{removed:9.1%}{psnr:7.2f}{seconds:9.1f}")


if __name__ == "__main__":
    main()
