rule cache_part:
    input:
        scene_stamp("cache"),
        SCENE.poses,
        SCENE.sparse,
    output:
        temp(directory(SCENE.part("cache", "{part}"))),
    log:
        scene_log("cache-{part}"),
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: per_photo(1500 + 600 * threads, 1)(wildcards),
        runtime=per_photo_of_part(10, 0.05),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("cache"),
    shell:
        "{NERFCORE} cache {params.capture:q} {params.scene:q} {params.flags}"
        " --part={wildcards.part} --log {log:q}"


rule cache:
    input:
        scene_stamp("cache"),
        SCENE.poses,
        SCENE.sparse,
        parts_of("cache"),
    output:
        SCENE.manifest,
    log:
        scene_log("cache"),
    group:
        scene_group
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: per_photo(1500 + 600 * threads, 1)(wildcards),
        runtime=per_photo_of_part(10, 0.05),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("cache"),
        gather=gather_flag,
    shell:
        "{NERFCORE} cache {params.capture:q} {params.scene:q} {params.flags} {params.gather}"
        " --log {log:q}"


# It leaves the manifest alone, so that finished runs stay finished.
rule repair:
    input:
        lambda wildcards: plan.always_new,
        SCENE.manifest,
    output:
        SCENE.repaired,
    log:
        scene_log("repair"),
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: per_photo(1500 + 600 * threads, 1)(wildcards),
        runtime=per_photo(10, 0.05),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("cache"),
    shell:
        "{NERFCORE} repair {params.capture:q} {params.scene:q} {params.flags} --log {log:q}"
