rule cache_part:
    input:
        *STUDY.inputs("cache-{part}"),
    output:
        temp(directory(SCENE.part("cache", "{part}"))),
    log:
        OUTPUT.log("cache-{part}", "{scene}"),
    threads: THREADS
    resources:
        mem_mb=STUDY.per_photo(1500, 1, per_thread=600),
        runtime=STUDY.per_photo_of_part(10, 0.05),
    params:
        nerfcore=STUDY.nerfcore,
        capture=STUDY.capture,
        scene=STUDY.scene,
        flags=STUDY.scene_flags("cache"),
    shell:
        "{params.nerfcore} cache {params.capture:q} {params.scene:q} {params.flags}"
        " --part={wildcards.part} --log {log:q}"


rule cache:
    input:
        *STUDY.inputs("cache"),
    output:
        SCENE.manifest,
    log:
        OUTPUT.log("cache", "{scene}"),
    group:
        STUDY.scene_group()
    threads: THREADS
    resources:
        mem_mb=STUDY.per_photo(1500, 1, per_thread=600),
        runtime=STUDY.per_photo_of_part(10, 0.05),
    params:
        nerfcore=STUDY.nerfcore,
        capture=STUDY.capture,
        scene=STUDY.scene,
        flags=STUDY.scene_flags("cache"),
        gather=STUDY.parts_flag("cache"),
    shell:
        "{params.nerfcore} cache {params.capture:q} {params.scene:q} {params.flags} {params.gather}"
        " --log {log:q}"


# A rule of its own, so that finished runs do not follow it.
rule repair:
    input:
        *STUDY.inputs("repair"),
    output:
        SCENE.repaired,
    log:
        OUTPUT.log("repair", "{scene}"),
    threads: THREADS
    resources:
        mem_mb=STUDY.per_photo(1500, 1, per_thread=600),
        runtime=STUDY.per_photo(10, 0.05),
    params:
        nerfcore=STUDY.nerfcore,
        capture=STUDY.capture,
        scene=STUDY.scene,
        flags=STUDY.scene_flags("cache"),
    shell:
        "{params.nerfcore} repair {params.capture:q} {params.scene:q} {params.flags} --log {log:q}"
