"""A user's shell command, with paths in the place of its placeholders."""

import re
import shlex
from collections.abc import Iterable, Mapping

# ${name} is the shell's own, and {{name}} stands for {name}.
_TOKEN = re.compile(r"""\\.|['"]|\{\{\w+\}\}|(?<!\$)\{(?P<name>[A-Za-z_]\w*)\}""", re.DOTALL)


def unknown_placeholders(command: str, known: Iterable[str]) -> set[str]:
    return {found["name"] for found in _TOKEN.finditer(command) if found["name"]} - set(known)


def filled(command: str, values: Mapping[str, str]) -> str:
    """Each value is one word for bash, also where the user has put quotes around it."""
    parts, quote, done = [], "", 0
    while found := _TOKEN.search(command, done):
        token, end = found[0], found.end()
        if found["name"]:
            token = quote + shlex.quote(values[found["name"]]) + quote
        elif token.startswith("{{"):
            token = token[1:-1]
        elif token in ("'", '"') and quote in ("", token):
            quote = "" if quote else token
        elif token[0] == "\\" and quote == "'":  # there, a backslash escapes nothing
            token, end = "\\", found.start() + 1
        parts += [command[done : found.start()], token]
        done = end
    return "".join(parts) + command[done:]
