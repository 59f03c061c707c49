# Photos in, scored 3D reconstructions out. Without --configfile, this runs the demo.

from nerfcore.session import Session
from nerfcore.study.launch import NERFCORE, workflow_folder
from nerfcore.study.plan import plan_study

plan = plan_study(config, workflow.configfiles, demo=workflow_folder() / "config/demo.yaml")
session = Session(workflow, plan.folder)


report: "workflow/report/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/poses.smk"
include: "workflow/rules/cache.smk"
include: "workflow/rules/dataset.smk"
include: "workflow/rules/runs.smk"
include: "workflow/rules/segments.smk"
include: "workflow/rules/tables.smk"


rule all:
    default_target: True
    input:
        rules.tables.output,
        rules.write_report.output,
        METRICS,  # or a table with holes would pass for a finished study


onstart:
    session.start(plan.study.runs)
    plan.start(workflow)


onerror:
    session.explain_failures()
