from pathlib import Path

from nerfcore.provenance import has_gpu_colmap
from nerfcore.study.braces import Braces

SCENE = plan.folder.scene("{scene}")
RUN = plan.folder.run("{scene}", "{run}")

# A rule's outputs are fixed, so `train`, `train_segment` and `fuse` each come once for every kind
# of model file, with these suffixes. No method adds to them.
MODEL_FILES = {"": "splats", "_field": "field", "_supplied": "supplied"}

# Snakemake lowers this to the cores that there are, and tells a stage in OMP_NUM_THREADS.
THREADS = session.site.cpus_per_job

braces = Braces(plan.folder.internal / "aliases")
literal = braces.literal


wildcard_constraints:
    part=r"\d+-of-\d+",
    scene=plan.scenes_matching(),
    run=plan.runs_matching(),


rule alias:
    input:
        braces.behind_alias,
    output:
        touch(braces.alias),
    localrule: True


def capture(wildcards):
    return plan.capture(wildcards.scene)


def scene_folder(wildcards):
    return plan.folder.scene(wildcards.scene).root


def run_folder(wildcards):
    return plan.folder.run(wildcards.scene, wildcards.run).root


def scene_stamp(stage):
    return literal(lambda wildcards: plan.scene_stamp(stage, wildcards.scene))


def scene_flags(stage):
    return lambda wildcards: plan.scene_flags(stage, wildcards.scene)


def scene_log(stage):
    return plan.folder.log(stage, "{scene}")


def per_photo(base, each):
    """A resource that grows with the number of photos."""
    return lambda wildcards: round(base + each * plan.photo_count(wildcards.scene))


def per_photo_of_part(base, each):
    return lambda wildcards: round(base + each * plan.study.scenes[wildcards.scene].photos_per_job)


def parts_of(stage):
    return lambda wildcards: [SCENE.part(stage, str(part)) for part in plan.parts(wildcards.scene)]


def gather_flag(wildcards):
    parts = plan.parts(wildcards.scene)
    return f"--gather={len(parts)}" if parts else ""


def run_settings(wildcards):
    return plan.study.runs[wildcards.run]


def run_flags(wildcards):
    return plan.run_flags(wildcards.scene, wildcards.run)


def estimate(wildcards):
    run, coverage = run_settings(wildcards), plan.coverage(wildcards.scene, wildcards.run)
    return run.estimate(coverage, session.gives_gpu(run.device))


def gpus_per_rank(wildcards):
    return int(run_settings(wildcards).device != "cpu")


def scene_group(wildcards):
    """On a cluster, a small scene's stages would wait in the queue for longer than they run."""
    return session.group(None if plan.parts(wildcards.scene) else "scene")


def gather_group(name):
    return lambda wildcards: scene_group(wildcards) or session.group(name)


def score_group(wildcards):
    return session.group("score")


def run_stamp(wildcards):
    return plan.run_stamp(wildcards.scene, wildcards.run)


def the_cache(record, stamp=lambda wildcards: None):
    """The inputs of a stage that reads the cache, and leaves `record`."""

    def inputs(wildcards):
        own = Path(str(record).format(**wildcards))
        waits = plan.awaits_repair(wildcards.scene, own, stamp(wildcards))
        return [SCENE.manifest, SCENE.repaired] if waits else [SCENE.manifest]

    return inputs
