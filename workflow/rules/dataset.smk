# The folder appears whole, so its one file stands for it: a rule that needs it asks for that file.
rule dataset:
    input:
        the_cache(SCENE.held_out_cameras),
        SCENE.sparse,
    output:
        SCENE.held_out_cameras,
    log:
        scene_log("dataset"),
    group:
        scene_group
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: per_photo(1500 + 300 * threads, 2)(wildcards),
        runtime=per_photo(10, 0.05),
    params:
        scene=scene_folder,
    shell:
        "{NERFCORE} dataset {params.scene:q} --log {log:q}"
