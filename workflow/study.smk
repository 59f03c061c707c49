# Every rule but `all`. nerfcore/study/stages.py says what each is made from, and when it is due.
# An `include:` shares its names with the user's Snakefile, so no function here looks one up later.

from nerfcore.session.snakefile import is_free, open_study
from nerfcore.study.braces import alias_pattern

nerfcore_is_embedded = len(workflow.included_stack) > 2
nerfcore_defines_all = not nerfcore_is_embedded or is_free(workflow, "all")
nerfcore_sets_default = workflow.default_target is None

STUDY, OUTPUT = open_study(workflow, config, checkpoints, nerfcore_is_embedded)
SCENE, RUN = OUTPUT.scene("{scene}"), OUTPUT.run("{scene}", "{run}")
nerfcore_results = [OUTPUT.table_files["csv"], OUTPUT.report]

# Snakemake lowers this to the cores that there are, and tells a stage in OMP_NUM_THREADS.
THREADS = STUDY.session.site.cpus_per_job

if not nerfcore_is_embedded:

    report: "report/workflow.rst"

    # The first job would start it too, but Snakemake would then hide the exit code of a refusal.
    onstart:
        STUDY.session.start()


wildcard_constraints:
    part=r"\d+-of-\d+",
    scene=STUDY.plan.scenes_matching(),
    run=STUDY.plan.runs_matching(),


rule alias:
    input:
        STUDY.behind_alias,
    output:
        touch(alias_pattern(OUTPUT.aliases)),
    localrule: True


include: "rules/poses.smk"
include: "rules/cache.smk"
include: "rules/dataset.smk"
include: "rules/runs.smk"
include: "rules/segments.smk"
include: "rules/products.smk"
include: "rules/tables.smk"
