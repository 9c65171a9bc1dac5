"""What work the selected rules need."""

import msgspec

from onnxdiff.errors import OnnxdiffError
from onnxdiff.rules.policy import Budgets, Policy
from onnxdiff.rules.report import Scope
from onnxdiff.rules.rule import Rule

# Any other group gets the comparison of graphs and weights. So does a rule that is named by its
# id, because even these groups have rules that can see more with it.
# The contract is not among them: an axis can be frozen inside a graph that declares it dynamic.
_PROFILES_SUFFICE = {"validity", "storage", "portability", "metadata", "target"}
_ONLY_CONTENTS = {"graph", "weights", "precision", "loading", "contract.axis-frozen"}


class Needs(msgspec.Struct, frozen=True):
    inference: bool
    contents: bool


def needs(policy: Policy) -> Needs:
    cheap = _PROFILES_SUFFICE | ({"budget"} if policy.budgets.min_sqnr_db is None else set())
    contents = not policy.select or not cheap.issuperset(policy.select)
    return Needs(inference=contents or "validity" in policy.select, contents=contents)


def needs_contents(rule: Rule) -> bool:
    """Whether it finds nothing unless graphs and weights are compared."""
    return not _ONLY_CONTENTS.isdisjoint([rule.id, rule.group])


def require_feasible(rules: list[Rule], policy: Policy, scope: Scope, run: bool) -> None:
    """Refuses a selection whose rules would find nothing only because nothing was looked at."""
    if not (groups := {rule.group for rule in rules if rule.check}):
        raise OnnxdiffError("the selection checks no model: add a group such as `contract`")
    limits = {
        "budget": policy.budgets != Budgets(),
        "target": (policy.target, policy.max_opset, policy.allowed_domains) != (None,) * 3,
    }
    if unset := [group for group, is_set in limits.items() if group in groups and not is_set]:
        cause = f"{policy.path} sets none" if policy.path else "no policy is in force"
        raise OnnxdiffError(f"`{unset[0]}` is selected, and {cause}")
    if scope is not Scope.FULL and (blind := groups.union(policy.select) & _ONLY_CONTENTS):
        cause = "`--quick`" if scope is Scope.QUICK else "a snapshot as the base"
        raise OnnxdiffError(f"`{min(blind)}` is selected, and cannot be checked with {cause}")
    if "outputs" in groups and not run:
        raise OnnxdiffError("`outputs` is selected, and cannot be checked without `--run`")
    if run and not groups & {"outputs", "budget"} and not any(r.cleared_by_run for r in rules):
        raise OnnxdiffError("no selected rule looks at `--run`: also select `outputs` or `budget`")
