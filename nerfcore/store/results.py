"""The records that a run leaves for later stages."""

from nerfcore.store.records import Format

TRAINING = Format("training", 1, "train")
METRICS = Format("metrics", 1, "evaluate")
