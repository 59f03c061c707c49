TRAIN = "{NERFCORE} train {params.scene:q} {params.run:q} {params.flags} --log {log:q}"
TRAINING_RESOURCES = {
    "mem_mb": lambda wildcards: estimate(wildcards).training_mb(),
    "runtime": lambda wildcards: estimate(wildcards).training_minutes(),
    "nodes": lambda wildcards: run_settings(wildcards).nodes,
    "ranks_per_node": lambda wildcards: run_settings(wildcards).ranks_per_node,
    "gpus_per_rank": lambda wildcards: estimate(wildcards).training_gpus(),
}

for suffix, kind in MODEL_FILES.items():

    rule:
        name:
            f"train{suffix}"
        input:
            literal(run_stamp),
            literal(lambda wildcards: plan.training_inputs(wildcards.scene, wildcards.run)),
            the_cache(RUN.training, run_stamp),
        # checkpoints/ is left out, because Snakemake deletes the outputs of a job that fails.
        output:
            getattr(RUN, kind),
            RUN.training,
        log:
            plan.folder.log("train", "{scene}", "{run}"),
        wildcard_constraints:
            run=plan.runs_matching(getattr(RUN, kind), segmented=False),
        threads: THREADS
        resources:
            **TRAINING_RESOURCES,
        params:
            scene=scene_folder,
            run=run_folder,
            flags=run_flags,
        shell:
            TRAIN


rule evaluate:
    input:
        literal(lambda wildcards: plan.model(wildcards.scene, wildcards.run)),
        RUN.training,
        the_cache(RUN.metrics),
        lambda wildcards: plan.lacks_lpips(wildcards.scene, wildcards.run),
    output:
        RUN.metrics,
        directory(RUN.renders),
        directory(RUN.truth),
    log:
        plan.folder.log("evaluate", "{scene}", "{run}"),
    group:
        score_group
    threads: THREADS
    resources:
        mem_mb=lambda wildcards: estimate(wildcards).evaluation_mb(),
        runtime=lambda wildcards: estimate(wildcards).evaluation_minutes(),
        gpus_per_rank=gpus_per_rank,
    params:
        scene=scene_folder,
        run=run_folder,
        flags=lambda wildcards: plan.evaluate_flags(wildcards.run),
    shell:
        "{NERFCORE} evaluate {params.scene:q} {params.run:q} {params.flags} --log {log:q}"
