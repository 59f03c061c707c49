rule lod:
    input:
        *STUDY.inputs("lod"),
    output:
        RUN.lod,
    log:
        OUTPUT.log("lod", "{scene}", "{run}"),
    threads: THREADS
    resources:
        mem_mb=2500,
        runtime=STUDY.estimated(lambda estimate: estimate.lod_minutes()),
    params:
        nerfcore=STUDY.nerfcore,
        run=STUDY.run,
    shell:
        "{params.nerfcore} lod {params.run:q} --log {log:q}"
