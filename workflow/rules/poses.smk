rule builtin:
    input:
        scene_stamp("builtin"),
    output:
        directory(SCENE.builtin_capture),
    log:
        scene_log("builtin"),
    group:
        scene_group
    threads: THREADS
    resources:
        mem_mb=2000,
        runtime=10,
    params:
        scene=scene_folder,
        flags=scene_flags("builtin"),
    shell:
        "{NERFCORE} builtin {params.scene:q} {params.flags} --log {log:q}"


rule ingest:
    input:
        scene_stamp("ingest"),
        literal(lambda wildcards: plan.generated_capture(wildcards.scene)),
    output:
        SCENE.ingest,
    log:
        scene_log("ingest"),
    group:
        scene_group
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: 500 + 300 * threads,
        runtime=per_photo(10, 0.01),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("ingest"),
    shell:
        "{NERFCORE} ingest {params.capture:q} {params.scene:q} {params.flags} --log {log:q}"


rule features_part:
    input:
        scene_stamp("features"),
        SCENE.ingest,
    output:
        temp(SCENE.part("features", "{part}")),
    log:
        scene_log("features-{part}"),
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: 1000 + 800 * threads,
        runtime=per_photo_of_part(10, 0.1),
        gpus_per_rank=int(has_gpu_colmap()),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("features"),
    shell:
        "{NERFCORE} features {params.capture:q} {params.scene:q} {params.flags}"
        " --part={wildcards.part} --log {log:q}"


rule features:
    input:
        scene_stamp("features"),
        SCENE.ingest,
        parts_of("features"),
    output:
        SCENE.features,
    log:
        scene_log("features"),
    group:
        gather_group("features")
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: 1000 + 800 * threads,
        runtime=per_photo_of_part(10, 0.1),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("features"),
        gather=gather_flag,
    shell:
        "{NERFCORE} features {params.capture:q} {params.scene:q} {params.flags} {params.gather}"
        " --log {log:q}"


rule pairs:
    input:
        scene_stamp("matches"),
        SCENE.features,
    output:
        SCENE.pairs,
    log:
        scene_log("pairs"),
    group:
        gather_group("features")
    threads: THREADS
    resources:
        mem_mb=per_photo(1000, 0.1),
        runtime=per_photo(10, 0.002),
    params:
        scene=scene_folder,
        flags=scene_flags("matches"),
    shell:
        "{NERFCORE} pairs {params.scene:q} {params.flags} --log {log:q}"


rule matches_part:
    input:
        SCENE.features,
        SCENE.pairs,
    output:
        temp(SCENE.part("matches", "{part}")),
    log:
        scene_log("matches-{part}"),
    threads: THREADS
    resources:
        mem_mb=per_photo_of_part(2000, 8),
        runtime=per_photo_of_part(30, 0.3),
        gpus_per_rank=int(has_gpu_colmap()),
    params:
        scene=scene_folder,
    shell:
        "{NERFCORE} matches {params.scene:q} --part={wildcards.part} --log {log:q}"


rule matches:
    input:
        scene_stamp("matches"),
        SCENE.features,
        parts_of("matches"),
    output:
        SCENE.matches,
    log:
        scene_log("matches"),
    group:
        gather_group("poses")
    threads: THREADS
    resources:
        mem_mb=per_photo_of_part(2000, 2),
        runtime=per_photo_of_part(30, 0.3),
    params:
        scene=scene_folder,
        flags=scene_flags("matches"),
        gather=gather_flag,
    shell:
        "{NERFCORE} matches {params.scene:q} {params.flags} {params.gather} --log {log:q}"


rule map:
    input:
        scene_stamp("map"),
        SCENE.matches,
    output:
        directory(SCENE.sparse),
        SCENE.poses,
        SCENE.frame,
        SCENE.images,
    log:
        scene_log("map"),
    wildcard_constraints:
        scene=plan.scenes_matching(posed=False),
    group:
        gather_group("poses")
    threads: THREADS
    resources:
        mem_mb=per_photo(2000, 10),
        runtime=per_photo(30, 0.5),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("map"),
    shell:
        "{NERFCORE} map {params.capture:q} {params.scene:q} {params.flags} --log {log:q}"


rule import_poses:
    input:
        SCENE.ingest,
        lambda wildcards: [SCENE.matches] * plan.needs_points(wildcards.scene),
    output:
        directory(SCENE.sparse),
        SCENE.poses,
        SCENE.frame,
        SCENE.images,
    log:
        scene_log("import"),
    wildcard_constraints:
        scene=plan.scenes_matching(posed=True),
    group:
        gather_group("poses")
    threads: THREADS
    resources:
        mem_mb=per_photo(1500, 5),
        runtime=per_photo(10, 0.05),
    params:
        capture=capture,
        scene=scene_folder,
    shell:
        "{NERFCORE} import {params.capture:q} {params.scene:q} --log {log:q}"
