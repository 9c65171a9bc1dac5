import sys

import pytest

from onnxdiff.reporter.templating import environment

NAME = "document.md.jinja"


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Whether a new environment has to compile the template."""
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def load(folder=tmp_path):
        templates, calls = environment(autoescape=False), []
        compile_plainly = templates.compile
        templates.compile = lambda _, *more: calls.append(1) or compile_plainly("text", *more)
        templates.bytecode_cache.directory = str(folder)
        assert templates.get_template(NAME).render() == "text"
        return bool(calls)

    return load


def test_a_template_is_compiled_once(compiled):
    assert [compiled(), compiled()] == [True, False]


def test_nothing_is_kept_where_python_keeps_no_bytecode(compiled, tmp_path, monkeypatch):
    assert compiled(tmp_path / "absent") and compiled(tmp_path / "absent")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert compiled() and not list(tmp_path.iterdir())
