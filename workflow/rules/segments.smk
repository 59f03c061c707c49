SEGMENT = RUN.segment("{segment}")


rule partition:
    input:
        literal(lambda wildcards: plan.partition_stamp(wildcards.scene, wildcards.run)),
        the_cache(RUN.partition),
    # The picture is left out, so that it outlives a plan that is refused.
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


use rule train as train_segment with:
    input:
        literal(run_stamp),
        literal(lambda wildcards: plan.start_model(wildcards.scene, wildcards.run)),
        RUN.partition,
        the_cache(SEGMENT.training, run_stamp),
    output:
        SEGMENT.splats,
        SEGMENT.training,
    log:
        plan.folder.log("train-{segment}", "{scene}", "{run}"),
    wildcard_constraints:
        run=plan.runs_matching(splats=True),
        segment=r"\d+",
    params:
        scene=scene_folder,
        run=run_folder,
        flags=lambda wildcards: f"{run_flags(wildcards)} --segment={wildcards.segment}",


use rule train_segment as train_field_segment with:
    output:
        SEGMENT.field,
        SEGMENT.training,
    wildcard_constraints:
        run=plan.runs_matching(splats=False),
        segment=r"\d+",


rule fuse:
    input:
        literal(lambda wildcards: plan.segment_files(wildcards.scene, wildcards.run)),
        RUN.partition,
    output:
        RUN.splats,
        RUN.training,
    log:
        plan.folder.log("fuse", "{scene}", "{run}"),
    wildcard_constraints:
        run=plan.runs_matching(splats=True, segmented=True),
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


use rule fuse as fuse_field with:
    output:
        RUN.field,
        RUN.training,
    wildcard_constraints:
        run=plan.runs_matching(splats=False, segmented=True),
