import sys

import pytest

from nerfcore.methods import registry


@pytest.fixture(autouse=True)
def _forget_plugins(monkeypatch):
    monkeypatch.setattr(registry, "_methods", registry.known_methods())
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.startswith(("nerfcore_plugin_", "mine"))]:
        del sys.modules[name]
