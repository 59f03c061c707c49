"""Small changes to a file, for hypothesis."""

from hypothesis import strategies as st

_TOKENS = [
    b"-1",
    b"0",
    b"9e99",
    b"nan",
    b"\xff" * 8,
    b"\0" * 4,
    b"\n",
    b'"',
    b"[",
    b"*x",
    b"!!set ",
]
_EDIT = st.tuples(
    st.integers(0, 9999),
    st.sampled_from(["overwrite", "overwrite", "insert", "delete", "cut"]),
    st.binary(min_size=1, max_size=4) | st.sampled_from(_TOKENS),
)
EDITS = st.lists(_EDIT, min_size=1, max_size=3)


def damaged(content, edits):
    for place, kind, new in edits:
        at = 7919 * place % (len(content) or 1)
        rest = {"insert": content[at:], "cut": b""}.get(kind, content[at + len(new) :])
        content = content[:at] + (new if kind in ("overwrite", "insert") else b"") + rest
    return content
