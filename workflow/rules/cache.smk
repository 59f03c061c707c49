rule cache:
    input:
        scene_stamp("cache"),
        SCENE.poses,
        SCENE.sparse,
        lambda wildcards: plan.cache_damage(wildcards.scene),
    output:
        SCENE.manifest,
    log:
        scene_log("cache"),
    group:
        scene_group
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: 1500 + 600 * threads,
        runtime=per_photo(10, 0.05),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("cache"),
    shell:
        "{NERFCORE} cache {params.capture:q} {params.scene:q} {params.flags} --log {log:q}"
