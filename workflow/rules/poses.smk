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
        lambda wildcards: plan.generated_capture(wildcards.scene),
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


rule features:
    input:
        scene_stamp("features"),
        SCENE.ingest,
    output:
        SCENE.features,
    log:
        scene_log("features"),
    group:
        scene_group
    threads: THREADS
    resources:
        mem_mb=lambda wildcards, threads: 1000 + 800 * threads,
        runtime=per_photo(10, 0.1),
    params:
        capture=capture,
        scene=scene_folder,
        flags=scene_flags("features"),
    shell:
        "{NERFCORE} features {params.capture:q} {params.scene:q} {params.flags} --log {log:q}"


rule matches:
    input:
        scene_stamp("matches"),
        SCENE.features,
    output:
        SCENE.matches,
    log:
        scene_log("matches"),
    group:
        scene_group
    threads: THREADS
    resources:
        mem_mb=per_photo(2000, 2),
        runtime=per_photo(30, 0.3),
    params:
        scene=scene_folder,
        flags=scene_flags("matches"),
    shell:
        "{NERFCORE} matches {params.scene:q} {params.flags} --log {log:q}"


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
        scene_group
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
        scene_group
    threads: 1
    resources:
        mem_mb=per_photo(1000, 3),
        runtime=10,
    params:
        capture=capture,
        scene=scene_folder,
    shell:
        "{NERFCORE} import {params.capture:q} {params.scene:q} --log {log:q}"
