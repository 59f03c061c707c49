# Photos in, scored 3D reconstructions out. Without --configfile, this runs the demo.


include: "workflow/study.smk"


if nerfcore_defines_all:

    rule all:
        default_target: nerfcore_sets_default
        input:
            nerfcore_results,
