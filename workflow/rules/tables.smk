rule tables:
    input:
        lambda wildcards: plan.tables_stamp(),
        literal(lambda wildcards: [plan.folder.run(*pair).metrics for pair in plan.pairs]),
    output:
        plan.folder.table_files.values(),
    log:
        plan.folder.log("tables"),
    localrule: True
    threads: 1
    resources:
        mem_mb=500,
        runtime=5,
    params:
        output=lambda wildcards: plan.folder.root,
        rows=lambda wildcards: plan.rows(),
    shell:
        "{NERFCORE} tables --log {log:q} -- {params.output:q} {params.rows:q}"
