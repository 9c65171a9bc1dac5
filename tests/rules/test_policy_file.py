from datetime import date

import pytest
from programs import repository  # noqa: F401

from onnxdiff import OnnxdiffError
from onnxdiff.rules.policy_file import read_policy

FULL = """\
target = "onnxruntime 1.17"
allowed-domains = ["com.microsoft"]

[severity]
metadata = "info"
storage.weights-grew = "error"
"contract.renamed" = "warning"

[budgets]
max-size = "1.5 MiB"
min-sqnr-db = 20

[[waivers]]
rule = "contract.input-narrowed"
subject = "größe"
reason = "Every caller sends one image."
expires = 2031-02-03
"""


def read(tmp_path, content, name="onnxdiff.toml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_policy(tmp_path / name)


def test_every_part_is_read(tmp_path):
    policy = read(tmp_path, FULL)
    assert policy.severity == {
        "metadata": "info",
        "storage.weights-grew": "error",
        "contract.renamed": "warning",
    }
    assert (policy.budgets.max_bytes, policy.budgets.min_sqnr_db) == (1_572_864, 20)
    assert (policy.waivers[0].subject, policy.waivers[0].expires) == ("größe", date(2031, 2, 3))


def test_the_documented_policy_is_valid(tmp_path, fixtures):
    page = (fixtures.parent / "docs/policy.md").read_text(encoding="utf-8")
    assert read(tmp_path, page.split("```toml")[1].split("```")[0]).budgets.max_bytes == 25e6


def test_a_windows_editor_changes_nothing(tmp_path):
    assert read(tmp_path, FULL.replace("\n", "\r\n").encode("utf-8-sig")) == read(tmp_path, FULL)


@pytest.mark.parametrize("name", ["pyproject.toml", "other.toml"])
def test_the_tool_table_is_read(tmp_path, name):
    assert read(tmp_path, "[tool.onnxdiff]\nmax-opset = 17", name).max_opset == 17


WAIVER = '[[waivers]]\nrule = "contract.renamed"\n'


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ('targte = "x"', "no key `targte`. Did you mean `target`?"),
        ("[budget]\nmax-size = 1", "Did you mean `budgets`"),
        ("[budgets]\nmax_size = 1", "in `budgets`. Did you mean `max-size`"),
        ("max-size = 1", "It belongs in `budgets`."),
        ('[budgets]\ntarget = "x"', "It belongs above the first table."),
        ("zzz = 1", "The keys are select, target"),
        (WAIVER + 'reason = "r"\nsubjct = "x"', "in `waivers[0]`. Did you mean `subject`?"),
        (WAIVER, "`reason` is missing in `waivers[0]`"),
        (WAIVER + 'reason = " "', "a waiver needs a reason"),
        (WAIVER + 'reason = "r"\nexpires = "soon"', "waivers[0].expires"),
        ('[[waivers]]\nrule = "contract.renamd"\nreason = "r"', "Did you mean `contract.renamed`"),
        ('[[waivers]]\nrule = "contract"\nreason = "r"', "not a group"),
        ('[severity]\nmetdata = "info"', "Did you mean `metadata`"),
        ('[severity]\nmetadata = "warn"', "is not one of error, warning, info"),
        ('select = ["contrat"]', "Did you mean `contract`"),
        ('[budgets]\nmax-size = "25"', 'not a size such as "25 MB"'),
        ("[budgets]\nmax-size = -1", "budgets.max-size"),
        ("[budgets]\nmin-sqnr-db = nan", "budgets.min-sqnr-db"),
        ("[budgets]\nmax-latency-ms = inf", "budgets.max-latency-ms"),
        ("target = 1.17", "expected `str | array`, got `float` in `target`"),
        ('target = "tensorrt 10"', 'not of the form "onnxruntime 1.17"'),
        ('target = "onnxruntime 9.0"', "not among those known"),
        ("[tolerances]\ncosin = {passes = 0.9}", "in `tolerances`. Did you mean `cosine`"),
        ("[tolerances]\ncosine = {pass = 0.9}", "in `tolerances.cosine`. Did you mean `passes`"),
        ("[tolerances]\ncosine = 0.9", "expected a table, got `float` in `tolerances.cosine`"),
        ("[tolerances]\ncosine = {passes = 99}", "cosine: needs `fails` <= `passes` <= 1"),
        ("kl-divergence = {passes = 1}", "It belongs in `tolerances`."),
        ("target = []", "of length >= 1 in `target`"),
        ('target = ["onnxruntime", "tensorflow"]', 'the target "tensorflow" is not'),
        ("target = ", "is not valid TOML"),
        ("[tool.onnxdif]", "has no [tool.onnxdiff] table"),
        ("[tool]\nonnxdiff = 3", "expected a table"),
        ("max-opset = 17".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_mistake_is_refused_and_explained(tmp_path, content, said):
    with pytest.raises(OnnxdiffError) as refusal:
        read(tmp_path, content)
    assert str(refusal.value).startswith(str(tmp_path / "onnxdiff.toml"))
    assert said in str(refusal.value)
