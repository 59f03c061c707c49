"""A user's shell command, with paths in the place of its placeholders."""

import re
import shlex
from collections.abc import Iterable, Mapping

# ${name} is the shell's own, and {{name}} stands for {name}.
_PLACEHOLDER = r"\{\{\w+\}\}|(?<!\$)\{(?P<name>[A-Za-z_]\w*)\}"
# What matters to bash's quoting, by the quote that is open.
_TOKENS = {
    "": re.compile(rf"""\\[\s\S]|(?<!\S)#.*|['"()]|{_PLACEHOLDER}"""),
    '"': re.compile(rf"""\\[\s\S]|"|\$\(|{_PLACEHOLDER}"""),
    "'": re.compile(rf"'|{_PLACEHOLDER}"),
}


def unknown_placeholders(command: str, known: Iterable[str]) -> set[str]:
    names = {found["name"] for found in re.finditer(_PLACEHOLDER, command)}
    return names - {None, *known}


def filled(command: str, values: Mapping[str, str]) -> str:
    """Each value is one word for bash, also where the user has put quotes around it."""
    parts, done, quotes = [], 0, [""]  # parentheses start a level with no quote open
    while found := _TOKENS[quotes[-1]].search(command, done):
        token, quote = found[0], quotes[-1]
        if found["name"]:
            token = quote + shlex.quote(values[found["name"]]) + quote
        elif token.startswith("{{"):
            token = token[1:-1]
        elif token in ("'", '"'):
            quotes[-1] = "" if quote else token
        elif token in ("(", "$("):
            quotes.append("")
        elif token == ")" and len(quotes) > 1:
            quotes.pop()
        parts += [command[done : found.start()], token]
        done = found.end()
    return "".join(parts) + command[done:]
