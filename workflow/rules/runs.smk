from nerfcore.study.memory import training_memory_mb


def run_settings(wildcards):
    return plan.study.runs[wildcards.run]


def model_mb(wildcards):
    return training_memory_mb(run_settings(wildcards))


rule train:
    input:
        lambda wildcards: plan.run_stamp(wildcards.scene, wildcards.run),
        lambda wildcards: plan.start_model(wildcards.scene, wildcards.run),
        SCENE.manifest,
    # checkpoints/ is left out, because Snakemake deletes the outputs of a job that fails.
    output:
        RUN.splats,
        RUN.training,
    log:
        plan.folder.log("train", "{scene}", "{run}"),
    wildcard_constraints:
        run=plan.runs_matching(splats=True),
    threads: THREADS
    resources:
        mem_mb=lambda wildcards: 1000
        + model_mb(wildcards)
        + run_settings(wildcards).cache_memory_mb,
        runtime=lambda wildcards: 10 + run_settings(wildcards).steps // 100,
    params:
        scene=scene_folder,
        run=run_folder,
        flags=lambda wildcards: plan.run_flags(wildcards.scene, wildcards.run),
    shell:
        "{NERFCORE} train {params.scene:q} {params.run:q} {params.flags}"
        " --threads {threads} --log {log:q}"


use rule train as train_field with:
    output:
        RUN.field,
        RUN.training,
    wildcard_constraints:
        run=plan.runs_matching(splats=False),


rule evaluate:
    input:
        lambda wildcards: plan.model(wildcards.scene, wildcards.run),
        RUN.training,
        SCENE.manifest,
    output:
        RUN.metrics,
        directory(RUN.renders),
        directory(RUN.truth),
    log:
        plan.folder.log("evaluate", "{scene}", "{run}"),
    threads: THREADS
    resources:
        mem_mb=lambda wildcards: 1500 + model_mb(wildcards) // 2,
        runtime=per_photo(10, 0.02),
    params:
        scene=scene_folder,
        run=run_folder,
        flags=lambda wildcards: f"--set=device={run_settings(wildcards).device}",
    shell:
        "{NERFCORE} evaluate {params.scene:q} {params.run:q} {params.flags}"
        " --threads {threads} --log {log:q}"
