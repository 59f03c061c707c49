from pathlib import Path

from nerfcore.study.estimates import Estimate

SCENE = plan.folder.scene("{scene}")
RUN = plan.folder.run("{scene}", "{run}")

# Snakemake lowers this to the cores that there are, and tells a stage in OMP_NUM_THREADS.
THREADS = session.site.cpus_per_job


wildcard_constraints:
    scene=plan.scenes_matching(),
    run=plan.runs_matching(),


def capture(wildcards):
    return plan.capture(wildcards.scene)


def scene_folder(wildcards):
    return plan.folder.scene(wildcards.scene).root


def run_folder(wildcards):
    return plan.folder.run(wildcards.scene, wildcards.run).root


def scene_stamp(stage):
    return lambda wildcards: plan.scene_stamp(stage, wildcards.scene)


def scene_flags(stage):
    return lambda wildcards: plan.scene_flags(stage, wildcards.scene)


def scene_log(stage):
    return plan.folder.log(stage, "{scene}")


def per_photo(base, each):
    """A resource that grows with the number of photos."""
    return lambda wildcards: round(base + each * plan.photo_count(wildcards.scene))


def run_settings(wildcards):
    return plan.study.runs[wildcards.run]


def run_flags(wildcards):
    return plan.run_flags(wildcards.scene, wildcards.run)


def estimate(wildcards):
    run, scene = run_settings(wildcards), wildcards.scene
    size = plan.study.scenes[scene].max_size
    return Estimate(run, plan.photo_count(scene), size, session.gives_gpu(run.device))


def gpus_per_rank(wildcards):
    return int(run_settings(wildcards).device != "cpu")


def scene_group(wildcards):
    return plan.scene_group(wildcards.scene)


def the_cache(record):
    """A stage whose `record` names this cache's contents stays done when the cache is repaired."""

    def inputs(wildcards):
        scene = plan.folder.scene(wildcards.scene)
        if not plan.made_from_this_cache(wildcards.scene, Path(str(record).format(**wildcards))):
            return [scene.manifest]
        return [ancient(scene.manifest), scene.poses, plan.scene_stamp("cache", wildcards.scene)]

    return inputs
