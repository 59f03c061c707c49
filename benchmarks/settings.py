"""What each training setting does to time, memory and score, beside the same run without it."""

import tempfile
from pathlib import Path

from runs import prepare, real_capture, score, train

from nerfcore.config.folders import RunFolder

BASES = {
    "hashgrid": {"steps": 200, "progressive_resolution": 0},
    "mlp": {"steps": 60},
    "splat": {"steps": 1000},
}
CHANGES = {
    "hashgrid": [
        {"precision": "bf16"},
        {"gradient_checkpointing": True},
        {"progressive_resolution": 2},
        {"init_from": "the base run"},
        {"tensorboard": True},
        {"profile": True},
    ],
    "mlp": [{"precision": "bf16"}, {"precision": "fp16"}, {"gradient_checkpointing": True}],
    "splat": [{"progressive_resolution": 2}, {"init_from": "the base run"}],
}


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scene = prepare(real_capture("lego"), Path(name), max_size=100)
        print("\n| Model | Setting | Seconds | Peak MB | PSNR |\n|---|---|--:|--:|--:|")
        for model, base in BASES.items():
            for number, change in enumerate([{}, *CHANGES[model]]):
                folder = Path(name) / f"{model}-{number}"
                keys = {"model": model, "preset": "quick"} | base | change
                if "init_from" in change:
                    keys["init_from"] = RunFolder(Path(name) / f"{model}-0").model(model)
                record = train(scene, folder, keys)
                label = ", ".join(f"{key}: {value}" for key, value in (change or base).items())
                cost = f"{record['seconds']:.1f} | {record['peak_memory_bytes'] / 1e6:.0f}"
                print(f"| {model} | {label} | {cost} | {score(scene, folder):.2f} |", flush=True)


if __name__ == "__main__":
    main()
