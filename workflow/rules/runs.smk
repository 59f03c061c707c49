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
        run=plan.runs_matching(splats=True, segmented=False),
    threads: THREADS
    resources:
        mem_mb=training_mb,
        runtime=training_minutes,
    params:
        scene=scene_folder,
        run=run_folder,
        flags=run_flags,
    shell:
        "{NERFCORE} train {params.scene:q} {params.run:q} {params.flags}"
        " --threads {threads} --log {log:q}"


use rule train as train_field with:
    output:
        RUN.field,
        RUN.training,
    wildcard_constraints:
        run=plan.runs_matching(splats=False, segmented=False),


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
