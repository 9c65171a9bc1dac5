"""Costs are counted only for the formats and options that show them."""

import json

import pytest
from samples import dense

import onnxdiff
from onnxdiff import OnnxdiffError
from onnxdiff.evaluate.cost import counting


@pytest.fixture
def models(fixtures):
    return fixtures / "base.onnx", fixtures / "sound.onnx"


def test_nothing_is_counted_unless_asked(models, monkeypatch):
    monkeypatch.delattr(counting, "count")
    assert onnxdiff.compare(*models).costs is None
    assert type(onnxdiff.inspect(models[0])) is onnxdiff.Profile


def test_the_default_command_does_not_import_the_counter(cli, models, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    imported = cli(*models).stderr
    assert "onnxdiff.pipeline.pair" in imported and counting.__name__ not in imported


@pytest.mark.parametrize(
    ("options", "batch"),
    [("", 1), ("--quick --dim batch=3", 3), ("--quick", None), ("--no-cost", None)],
)
def test_json_has_room_for_costs(cli, models, options, batch):
    costs = json.loads(cli(*models, "--format", "json", *options.split()).stdout)["costs"]
    assert (costs and costs["candidate"]["sizes"]["batch"]) == batch


def test_a_snapshot_has_a_cost_only_on_request_and_still_serves(cli, models, tmp_path):
    cli("inspect", models[0], "--dim", "batch=3", "-o", "m.json")
    assert json.loads((tmp_path / "m.json").read_bytes())["cost"]["sizes"] == {"batch": 3}
    report = onnxdiff.compare(tmp_path / "m.json", models[1], costs=True)
    assert (report.verdict, report.costs.base) == ("pass", None)
    assert report.costs.candidate.macs > 0


def test_the_sizes_of_a_run_serve_the_costs():
    run = onnxdiff.RunOptions(dims={"n": 5}, timing=False)
    costs = onnxdiff.compare(dense(), dense(), run=run, costs=True).costs
    assert costs.base.macs == costs.candidate.macs == 5 * 32 * 32
    assert onnxdiff.inspect(dense(), costs={"n": 2}).cost.macs == 2 * 32 * 32


def test_an_unknown_axis_is_refused():
    with pytest.raises(OnnxdiffError, match="batch"):
        onnxdiff.compare(dense(), dense(), costs={"batch": 2})
