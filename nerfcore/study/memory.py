"""How much memory a run's model takes in training, beyond the process and its pixels."""

from nerfcore.config.fields import FieldRun, HashGridKeys, MlpKeys, VoxelRun
from nerfcore.config.run import Run, SplatRun

# A parameter is held as a value, a gradient and two moments, and copied when the model grows.
_COPIES = 6


def training_memory_mb(run: Run) -> int:
    size = 0
    if isinstance(run, SplatRun):
        size += _COPIES * 256 * run.max_gaussians
    if isinstance(run, FieldRun):
        size += 2000 * run.target_samples + 50 * run.grid_resolution**3
    if isinstance(run, HashGridKeys):
        size += _COPIES * 8 * run.hash_levels * 2**run.hash_log2_size
    if isinstance(run, MlpKeys) and isinstance(run, FieldRun):
        size += 8 * run.target_samples * run.mlp_width * (run.mlp_depth + 3)
    if isinstance(run, VoxelRun):
        start = (run.voxel_resolution >> run.progressive_resolution) ** 3
        size += _COPIES * 128 * max(start, run.voxel_resolution**3 // 8)
    return size >> 20
