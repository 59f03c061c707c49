"""What each rank does in test_parity.py: on_ranks.py SCENE MOVING_SCENE FOLDER RANKS."""

import os
import sys
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import torch

from nerfcore.cache.reader import Cache
from nerfcore.config.folders import SceneFolder
from nerfcore.formats.checkpoints import Checkpoint
from nerfcore.kernels.backends import load_kernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.registry import parse_run
from nerfcore.methods.splat import ddp, surface_loss
from nerfcore.methods.splat.grendel.cuts import band_count
from nerfcore.parallel.checkpoints import RankCheckpoints
from nerfcore.parallel.launch import find_place, run_ranks
from nerfcore.parallel.ranks import Ranks, process_group
from nerfcore.train.budget import budget_for

from support.training import small

# Each shard would sort its own splats, and they are compared in order.
SPLATS = {"morton_order": False, "sh_degree": 1, "densify_every": 100, "steps": 2000}
GRENDEL = SPLATS | {"strategy": "grendel"}
FIELD = {"strategy": "ddp", "model": "hashgrid", "batch_size": 101}
CASES = {
    "ddp": SPLATS | {"strategy": "ddp", "batch_size": 5},
    "ddp, buckets": SPLATS | {"strategy": "ddp", "batch_size": 12},
    "ddp, one view": SPLATS | {"strategy": "ddp", "batch_size": 1},
    "ddp, signed": SPLATS | {"strategy": "ddp", "batch_size": 3, "densify_gradient": "signed"},
    "ddp, no pixels": SPLATS | {"strategy": "ddp", "batch_size": 1, "progressive_resolution": 5},
    "grendel": GRENDEL | {"batch_size": 1},
    "grendel, a batch": GRENDEL | {"batch_size": 3, "densify_gradient": "signed"},
    "grendel, uneven": GRENDEL | {"batch_size": 2},
    "grendel, an empty shard": GRENDEL | {"batch_size": 2, "densify": "mcmc"},
    "grendel, no pixels": GRENDEL | {"progressive_resolution": 5},
    "grendel, streamed": GRENDEL | {"batch_size": 2},
    "ddp, geometry": SPLATS | {"strategy": "ddp", "batch_size": 5, "geometry": True},
    "grendel, geometry": GRENDEL | {"batch_size": 2, "geometry": True},
    "hashgrid": FIELD,
    "hashgrid, an idle rank": FIELD | {"batch_size": 1},
    "proposal": FIELD | {"sampler": "proposal"},
    "voxels": FIELD | {"model": "voxels"},
    "dynamic": FIELD | {"model": "dynamic"},
}


def trainer_of(keys, scene, ranks):
    """With one rank, the plain trainer."""
    keys = keys | ({"strategy": "single"} if ranks.size == 1 else {})
    cache, run, kernels = Cache(scene), parse_run(small(**keys), "test"), load_kernels("cpu", 1)
    run = run.model_copy(update=budget_for(cache, run, kernels.device).numbers)
    return run.make_trainer(cache, kernels, ranks)


def updates(trainer, count):
    size = trainer.steps_per_update
    schedule = [range(at, at + size) for at in range(0, count * size, size)]
    with closing(trainer.batches(iter(schedule))) as batches:
        return [trainer.step.update(*pair) for pair in zip(schedule, batches, strict=True)]


def pile_up(fit, ranks):
    """Give the first rank's splats to the second."""
    sending = [len(fit.splats) * (k == max(ranks.rank, 1)) for k in range(ranks.size)]
    receiving = ranks.gather(sending)[:, ranks.rank].astype(int).tolist()
    fit.restore(
        {name: ranks.exchange(rows, sending, receiving) for name, rows in fit.state().items()}
    )


def one_step(name, scenes, ranks):
    trainer = trainer_of(CASES[name], scenes["model" in CASES[name] or "batch" in name], ranks)
    fit, gradients = trainer.step, []
    if "model" not in CASES[name]:  # as they start, splats are round and have no rotation to learn
        shape = torch.sin(50 * fit.splats.means)
        fit.splats.log_scales.add_(0.5 * shape)
    if ranks.size > 1 and "uneven" in name:
        for view, camera in enumerate(trainer._cache.cameras):
            fit._balancer.learn(
                [view], [camera], torch.arange(band_count(camera)).double().numpy() ** 4
            )
    if ranks.size > 1 and "empty" in name:
        pile_up(fit, ranks)
    if "streamed" in name:
        trainer._views.sampler.all_fit = False
    fit._fused = False  # so that there is a gradient to compare
    fit._kernels.adam = lambda _, gradient, *__: gradients.append(gradient.clone())
    with patch.object(surface_loss, "_FROM", 0):
        (loss,) = updates(trainer, 1)
    assert ("geometry" in ranks.clock.phases) or "geometry" not in name
    tallies = [t for key, t in fit.state().items() if key.startswith("densify.")]
    return {"loss": float(loss), "gradients": gradients, "tallies": tallies}


def redistribution(scene, ranks, folder):
    trainer = trainer_of(GRENDEL, scene, ranks)
    fit, found = trainer.step, {}
    updates(trainer, 3)
    pile_up(fit, ranks)
    found["before"] = fit.state()
    trainer.export(folder / "before.ply")
    checkpoints = RankCheckpoints(folder / "checkpoints", {}, ranks, True)
    checkpoints.begin(Checkpoint(3, fit.state(), {}))
    fit._after_densification()
    checkpoints.finish()
    trainer.export(folder / "after.ply")
    return found | {"after": fit.state()}


def growth(scene, ranks, **keys):
    """Each rank's state after a short run that densifies up to its cap."""
    trainer = trainer_of({"steps": 60, "max_gaussians": 800, "batch_size": 2} | keys, scene, ranks)
    updates(trainer, 60 // trainer.steps_per_update)
    return trainer.step.state()


def main(*arguments):
    *scenes, folder = (Path(argument) for argument in arguments[:3])
    scenes, size = [SceneFolder(scene) for scene in scenes], int(arguments[3])
    place = find_place(size)
    if place is None:
        run_ranks([sys.executable, *sys.argv], size, sys.stderr, dict(os.environ))
        return
    ddp._LEAST_BUCKET_BYTES = 1 << 10
    with process_group(place, torch.device("cpu")):
        ranks = Ranks(Stopwatch(), grouped=True)
        results = {name: one_step(name, scenes, ranks) for name in CASES}
        results["redistribution"] = redistribution(scenes[0], ranks, folder)
        for densify in ("classic", "error", "mcmc"):
            for strategy in ("ddp", "grendel"):
                keys = {"strategy": strategy, "densify": densify, "densify_paced": False}
                results[strategy, densify] = growth(scenes[0], ranks, **keys)
        results["ddp", "one view"] = growth(scenes[0], ranks, strategy="ddp", batch_size=1)
        results["ddp", "field"] = updated_field(scenes[1], ranks)
    torch.save(results, folder / f"{place.rank}.pt")


def updated_field(scene, ranks):
    trainer = trainer_of({"strategy": "ddp", "model": "hashgrid"}, scene, ranks)
    updates(trainer, 34)
    return trainer.step.state()


if __name__ == "__main__":
    main(*sys.argv[1:])
