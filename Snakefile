# Photos in, scored 3D reconstructions out. Without --configfile, this runs the demo.

from pathlib import Path

from nerfcore.study.plan import NERFCORE, plan_study

plan = plan_study(config, workflow.configfiles, demo=Path(workflow.basedir) / "config/demo.yaml")


include: "workflow/rules/common.smk"
include: "workflow/rules/poses.smk"
include: "workflow/rules/cache.smk"
include: "workflow/rules/runs.smk"
include: "workflow/rules/segments.smk"
include: "workflow/rules/tables.smk"


rule all:
    default_target: True
    input:
        rules.tables.output,


onstart:
    plan.start()


onerror:
    plan.explain_failures()
