from nerfcore.study.memory import training_memory_mb

SCENE = plan.folder.scene("{scene}")
RUN = plan.folder.run("{scene}", "{run}")

# Snakemake lowers this to the cores that there are. Past it, more jobs at once gain more.
THREADS = 16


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


def model_mb(wildcards):
    return training_memory_mb(run_settings(wildcards))


def training_mb(wildcards):
    run = run_settings(wildcards)
    copies = 1 if run.rank_strategy == "grendel" else run.world_size
    return run.world_size * (1000 + run.cache_memory_mb) + copies * model_mb(wildcards)


def training_minutes(wildcards):
    return 10 + run_settings(wildcards).steps // 100
