"""Checks that the tests of each group of rules share."""

import onnxdiff
from onnxdiff.rules.rule import CATALOGUE


def fired(base, candidate):
    """The id of every finding of a quick comparison, whatever its severity."""
    return {finding.rule for finding in onnxdiff.compare(base, candidate, quick=True).findings}


def ids(group, names):
    return {name if "." in name else f"{group}.{name}" for name in names.split()}


def assert_covers(group, cases):
    """Each rule of the group is expected by one of the cases."""
    expected = set().union(*(ids(group, names) for names in cases))
    missing = {rule.id for rule in CATALOGUE.values() if rule.group == group} - expected
    assert not missing, missing
