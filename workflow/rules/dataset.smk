# The folder appears whole, so its one file stands for it: a rule that needs it asks for that file.
rule dataset:
    input:
        *STUDY.inputs("dataset"),
    output:
        SCENE.held_out_cameras,
    log:
        OUTPUT.log("dataset", "{scene}"),
    group:
        STUDY.scene_group()
    threads: THREADS
    resources:
        mem_mb=STUDY.per_photo(1500, 2, per_thread=300),
        runtime=STUDY.per_photo(10, 0.05),
    params:
        nerfcore=STUDY.nerfcore,
        scene=STUDY.scene,
    shell:
        "{params.nerfcore} dataset {params.scene:q} --log {log:q}"
