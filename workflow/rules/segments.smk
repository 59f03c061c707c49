SEGMENT = RUN.segment("{segment}")


rule partition:
    input:
        literal(lambda wildcards: plan.partition_stamp(wildcards.scene, wildcards.run)),
        the_cache(RUN.partition),
    # The figure is left out, so that it outlives a plan that is refused.
    output:
        RUN.partition,
    log:
        plan.folder.log("partition", "{scene}", "{run}"),
    localrule: True
    threads: 1
    resources:
        mem_mb=2000,
        runtime=per_photo(10, 0.002),
    params:
        scene=scene_folder,
        run=run_folder,
        flags=run_flags,
    shell:
        "{NERFCORE} partition {params.scene:q} {params.run:q} {params.flags} --log {log:q}"


for suffix, kind in MODEL_FILES.items():
    if kind == "supplied":  # renders have no segments
        continue

    rule:
        name:
            f"train{suffix}_segment"
        input:
            literal(run_stamp),
            literal(lambda wildcards: plan.training_inputs(wildcards.scene, wildcards.run)),
            RUN.partition,
            the_cache(SEGMENT.training, run_stamp),
        output:
            getattr(SEGMENT, kind),
            SEGMENT.training,
        log:
            plan.folder.log("train-{segment}", "{scene}", "{run}"),
        wildcard_constraints:
            run=plan.runs_matching(getattr(RUN, kind)),
            segment=r"\d+",
        threads: THREADS
        resources:
            **TRAINING_RESOURCES,
        params:
            scene=scene_folder,
            run=run_folder,
            flags=lambda wildcards: f"{run_flags(wildcards)} --segment={wildcards.segment}",
        shell:
            TRAIN

    rule:
        name:
            f"fuse{suffix}"
        input:
            literal(lambda wildcards: plan.segment_files(wildcards.scene, wildcards.run)),
            RUN.partition,
        output:
            getattr(RUN, kind),
            RUN.training,
        log:
            plan.folder.log("fuse", "{scene}", "{run}"),
        wildcard_constraints:
            run=plan.runs_matching(getattr(RUN, kind), segmented=True),
        group:
            score_group
        threads: 1
        resources:
            mem_mb=lambda wildcards: estimate(wildcards).fusion_mb(),
            runtime=lambda wildcards: 10 + run_settings(wildcards).segments,
        params:
            scene=scene_folder,
            run=run_folder,
            flags=run_flags,
        shell:
            "{NERFCORE} fuse {params.scene:q} {params.run:q} {params.flags} --log {log:q}"
