"""Opening a study from a Snakefile: ours, or a user's that has ours by `include` or `module`."""

import difflib
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nerfcore.config.folders import StudyFolder
from nerfcore.config.yaml_file import read_config
from nerfcore.session.rules import StudyRules
from nerfcore.session.session import Session
from nerfcore.store.records import Record
from nerfcore.study.config import TopLevel, as_argument, parse_study
from nerfcore.study.launch import one_message, show_messages, workflow_folder
from nerfcore.study.plan import Plan

log = logging.getLogger(__name__)


def open_study(
    workflow: Any, given: Mapping[str, Any], checkpoints: Any, is_embedded: bool
) -> tuple[StudyRules, StudyFolder]:
    """Also the folder for the rules' own patterns, to which Snakemake adds a module's prefix."""
    show_messages()
    with one_message():
        config, source = _config(workflow, given, is_embedded)
        output = as_argument(TopLevel.parse(config, source).output)
        prefixed = workflow.modifier.path_modifier.replace_prefix(f"{output}/", "output")
        if Path(prefixed) != output:
            config["output"] = prefixed
        session = Session.of(workflow)
        # Every `use rule` reads the Snakefile again.
        if (rules := session.studies.get(Path(prefixed))) is None:
            plan = Plan(parse_study(config, source), session.job_memory_mb())
            rules = StudyRules(session, plan, config, is_embedded)
            rules.checkpoints, session.studies[Path(prefixed)] = checkpoints, rules
        return rules, StudyFolder(output)


def _config(workflow: Any, given: Mapping[str, Any], is_embedded: bool) -> tuple[Record, str]:
    """Snakemake's merger of its files and --config, or else the demo; and what to call it."""
    config = dict(given)
    if not workflow.modifier.is_main_snakefile():
        source = f"the config of module {workflow.modifier.namespace}"
    else:
        source = " + ".join(dict.fromkeys(map(str, workflow.configfiles))) or "--config"
        for file in workflow.configfiles:
            read_config(Path(file))  # Snakemake's reader lets a repeated key pass
        if not workflow.configfiles and "scenes" not in config:
            config = read_config(workflow_folder() / "config/demo.yaml") | config
    if is_embedded:
        unset = TopLevel.model_fields.keys() - config.keys()
        for key in config.keys() - TopLevel.model_fields.keys():
            for near in difflib.get_close_matches(str(key).lower(), unset, 1, 0.8):
                log.warning(
                    "%s: `%s` is taken for a key of your own, and not for `%s`", source, key, near
                )
            del config[key]
    return config, source


def is_free(workflow: Any, rule: str) -> bool:
    """Whether the user's Snakefile leaves this name to us, before our rules or after them."""
    name, main = workflow.modifier.modify_rulename(rule), Path(workflow.main_snakefile)
    text = main.read_text(encoding="utf-8") if main.is_file() else ""
    return not re.search(rf"^rule +{re.escape(name)} *:", text, re.MULTILINE)
