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
