import pytest
from samples import dense, save

from onnxdiff.sources.settings import find_policy

WAIVER = '[[waivers]]\nrule = "contract.renamed"\n'


@pytest.mark.parametrize(
    "table", ["[tool.onnxdiff]", '[[ tool."onnxdiff".waivers]]', "[tool]\nonnxdiff.max-opset = 1"]
)
def test_the_nearest_policy_inside_the_repository_is_found(repository, monkeypatch, table):
    (repository / "sub").mkdir()
    monkeypatch.chdir(repository / "sub")
    (repository.parent / "onnxdiff.toml").touch()
    (repository / "sub/pyproject.toml").write_text('dependencies = ["onnxdiff"] # tool.onnxdiff')
    assert find_policy() is None
    (repository / "pyproject.toml").write_text(table)
    assert find_policy().as_posix() == "../pyproject.toml"
    (repository / "onnxdiff.toml").touch()
    assert find_policy().as_posix() == "../onnxdiff.toml"


def test_the_command_finds_names_and_protects_the_policy(cli, tmp_path):
    models = save(dense(), tmp_path / "a.onnx"), save(dense(output="z"), tmp_path / "b.onnx")
    (tmp_path / "onnxdiff.toml").write_text(WAIVER + 'reason = "Callers are updated."')
    done = cli(*models, "--quick")
    assert done.returncode == 0
    assert "onnxdiff.toml" in done.stdout
    assert "Callers are updated." in done.stdout
    assert cli(*models, "--quick", "--no-policy").returncode == 1
    (tmp_path / "rules.txt").write_text("max-opsett = 1")
    assert "is an input" in cli(*models, "--policy", "rules.txt", "-o", "rules.txt").stderr
    done = cli(*models, "--policy", "rules.txt")
    assert (done.returncode, done.stdout) == (2, "")
    assert "Did you mean `max-opset`" in done.stderr
