"""What each training setting does to time, memory and score, beside the same run without it."""

import tempfile
from pathlib import Path

from runs import prepare, real_capture, score, train

from nerfcore.config.folders import RunFolder

GROUPS = [  # a base run, and the changes to it
    (
        {"model": "hashgrid", "steps": 200, "progressive_resolution": 0},
        [
            {"precision": "bf16"},
            {"gradient_checkpointing": True},
            {"progressive_resolution": 2},
            {"init_from": "the base run"},
            {"tensorboard": True},
            {"profile": True},
        ],
    ),
    ({"model": "mlp", "steps": 60}, [{"precision": "bf16"}]),
    (
        {"model": "mlp", "steps": 2, "mlp_width": 256, "batch_size": 512, "grid_resolution": 8},
        [{"gradient_checkpointing": True}],
    ),
    # Tiny, as most processors have no fp16 arithmetic.
    (
        {"model": "hashgrid", "steps": 40, "target_samples": 1024, "grid_resolution": 8},
        [{"precision": "fp16"}],
    ),
    (
        {"model": "splat", "steps": 1000},
        [{"progressive_resolution": 2}, {"init_from": "the base run"}],
    ),
]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scene = prepare(real_capture("lego"), Path(name), max_size=100)
        print("\n| Model | Setting | Seconds | Peak MB | PSNR |\n|---|---|--:|--:|--:|")
        for group, (base, changes) in enumerate(GROUPS):
            for number, change in enumerate([{}, *changes]):
                folder, model = Path(name) / f"{group}-{number}", base["model"]
                keys = {"preset": "quick"} | base | change
                if "init_from" in change:
                    keys["init_from"] = RunFolder(Path(name) / f"{group}-0").saved_model()
                record = train(scene, folder, keys)
                label = ", ".join(
                    f"{key}: {value}" for key, value in (change or base).items() if key != "model"
                )
                cost = f"{record['seconds']:.1f} | {record['peak_memory_bytes'] / 1e6:.0f}"
                # A field that has learnt nothing is all fog, which takes minutes to draw.
                psnr = f"{score(scene, folder):.2f}" if keys["steps"] >= 60 else "-"
                print(f"| {model} | {label} | {cost} | {psnr} |", flush=True)


if __name__ == "__main__":
    main()
