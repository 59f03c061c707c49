METRICS = literal(lambda wildcards: [plan.folder.run(*pair).metrics for pair in plan.pairs])


rule tables:
    input:
        lambda wildcards: plan.tables_stamp(),
        METRICS,
    output:
        plan.folder.table_files["md"],
        plan.folder.summary_files["md"],
        [
            report(str(files[kind]), caption="../report/tables.rst", category="Tables")
            for files in (plan.folder.table_files, plan.folder.summary_files)
            for kind in ("csv", "tex")
        ],
        report(str(plan.folder.plot), caption="../report/plot.rst", category="Plots"),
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


rule write_report:
    input:
        lambda wildcards: plan.tables_stamp(),
        METRICS,
    output:
        plan.folder.report,
    log:
        plan.folder.log("report"),
    localrule: True
    threads: 1
    resources:
        mem_mb=1000,
        runtime=30,
    params:
        output=lambda wildcards: plan.folder.root,
        rows=lambda wildcards: plan.rows(),
    shell:
        "{NERFCORE} report --log {log:q} -- {params.output:q} {params.rows:q}"
