"""Which solvers `solver="auto"` runs, and in what order: the first of the `RULES` that applies.

A second-order solver is all but sure to finish, at a cost that is known beforehand. A first-order
one may be far cheaper, or may crawl. So where Hessians are dear, a first-order solver goes first,
and may spend about as much as they would: no problem then takes much over twice as long as the
better choice would have, on either side of any threshold.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .facts import CHEAP_WITH_A_KINK, Facts
from .problem import Problem
from .run import Stage
from .solvers.second_order.interior_point import EliminatingInteriorPoint
from .solvers.stochastic.proximal_sdca import PASSES_PER_STEP, ProximalDualAscent
from .solvers.wrappers.corrected_sample import CorrectedSample
from .solvers.wrappers.support_rows import SupportRows, few_rows_have_loss
from .solvers.wrappers.working_columns import WorkingColumns, would_cost_less
from .solvers.wrappers.working_rows import WorkingRows, would_suffice
from .stages import refusal, second_order_stages, stage

# A trial of L-BFGS gets at least these iterations. It needs about 35 where a whole class lies on a
# hinge's kink, and up to about as many on one-hot columns with a diagonal for a Hessian.
TRIAL_ITERATIONS = 60
MOST_PROXIMAL_STEPS = 2000  # the hinge under L1 takes a few hundred on text


class Step(NamedTuple):
    """A solver in a rule. It has no stages if it cannot take the problem."""

    name: str
    stages: Callable[[Facts], list[Stage]]


class Rule(NamedTuple):
    problem: str
    applies: Callable[[Facts], bool]
    steps: list[Step]


def _lbfgs_trial(facts: Facts) -> list[Stage]:
    """For a quarter of what its successor would cost, as its own Hessians cost something too."""
    if not facts.second_order:
        return []  # the L-BFGS that ends the rule then runs with no limit
    trial = stage("lbfgs", facts.problem, max(facts.fallback_cost / 4, TRIAL_ITERATIONS))
    if facts.has_support_rows:
        return [trial._replace(overtaken=partial(few_rows_have_loss, facts.problem))]
    if facts.kinked and facts.few_rows_decide and facts.fallback_cost < CHEAP_WITH_A_KINK:
        return [trial._replace(overtaken=partial(would_suffice, facts.problem))]
    return [trial]


def _dual_ascent(facts: Facts) -> list[Stage]:
    """Where the loss goes flat, an epoch costs more, as short sweeps over the active rows follow
    it. It gets many more all the same, since L-BFGS would be slower still."""
    epoch_cost, most = (7, 3000) if facts.goes_flat else (2, 60)
    epochs = min(max(facts.fallback_cost / epoch_cost, 20), most) if facts.second_order else most
    # The seed is fixed, since nothing that "auto" chooses should make a convex fit random.
    return [stage("sdca", facts.problem, epochs, seed=0)]


def _cd_trial(facts: Facts) -> list[Stage]:
    """It finishes easy problems, and finds most of the columns of hard ones. On dense columns its
    steps cost almost as much as those of a second-order solver, which takes few of them on a loss
    of straight or quadratic pieces, such as the hinge or the squared error."""
    brief = facts.problem.calculus.piecewise and not facts.sparse
    return [stage("cd", facts.problem, 6 if brief else 25)]


def _proximal_ascent(facts: Facts) -> list[Stage]:
    """For as long as the second-order solver after it would take. Under L1, that depends on how
    many columns turn out to have a weight."""
    ascent = Stage("sdca", ProximalDualAscent, MOST_PROXIMAL_STEPS)
    if facts.l1_on_many_columns:
        overtaken = partial(would_cost_less, facts.problem, PASSES_PER_STEP)
        return [ascent._replace(overtaken=overtaken)]
    if facts.second_order:
        return [ascent._replace(patience=max(facts.fallback_cost / PASSES_PER_STEP, 5))]
    return [ascent]


def _working_columns(facts: Facts) -> list[Stage]:
    name = "interior-point" if facts.kinked else "newton"
    return [Stage(name, partial(WorkingColumns, second_order_stages, facts.tol))]


def _working_rows(facts: Facts) -> list[Stage]:
    if facts.has_support_rows:
        return [Stage("interior-point", partial(SupportRows, second_order_stages, facts.tol))]
    if not facts.few_rows_decide:
        return []
    make = partial(WorkingRows, second_order_stages, facts.tol)
    return [Stage(facts.second_order[-1].name, make)]


def _working_rows_on_cluster(facts: Facts) -> list[Stage]:
    """Its small problems are in memory, where they may be tall enough for working rows again."""
    if not facts.few_rows_can_travel:
        return []
    inner = partial(plan, solver="auto", tol=facts.tol / 2, seed=0, follows_start=False)
    return [Stage("interior-point", partial(WorkingRows, inner, facts.tol))]


def _corrected_sample(facts: Facts) -> list[Stage]:
    """It goes before the solvers of whichever rule applies."""
    make = partial(CorrectedSample, stage("lbfgs", facts.problem).make)
    return [Stage("newton", make)] if facts.tall_and_smooth else []


LBFGS = Step("L-BFGS", lambda f: [stage("lbfgs", f.problem)])
LBFGS_TRIAL = Step("a trial of L-BFGS", _lbfgs_trial)
LBFGS_BY_DIAGONAL = Step(
    "a trial of L-BFGS", lambda f: [stage("lbfgs", f.problem, TRIAL_ITERATIONS)]
)
CD = Step("coordinate descent", lambda f: [stage("cd", f.problem, 1000)])
CD_TRIAL = Step("a trial of coordinate descent", _cd_trial)
SDCA = Step("dual ascent", _dual_ascent)
SMOOTH_CD_TRIAL = Step(
    "a trial of coordinate descent if there is no kink",
    lambda f: [] if f.kinked else [stage("cd", f.problem, 8)],
)
PROXIMAL_SDCA = Step("proximal dual ascent", _proximal_ascent)
ELIMINATION = Step(
    "an interior point with those levels eliminated",
    lambda f: [Stage("interior-point", EliminatingInteriorPoint)],
)
SECOND_ORDER = Step("second order", lambda f: f.second_order)
WORKING_COLUMNS = Step("working columns", _working_columns)
WORKING_ROWS = Step("working rows", _working_rows)

# A later step runs only if those before it end with no proof, and one that cannot take the problem
# is left out. docs/solvers.md prints this table, and explains its words.
RULES = [
    Rule(
        "A Dask collection",
        lambda f: f.on_cluster,
        [Step("working rows", _working_rows_on_cluster), LBFGS],
    ),
    Rule(
        "Descent is needed, with L1 on many columns",
        lambda f: f.needs_descent and f.l1_on_many_columns,
        [CD],
    ),
    Rule(
        "Descent is needed",
        lambda f: f.needs_descent,
        [LBFGS],
    ),
    Rule(
        "A kink and unpenalised columns, where most of 1,000 or more are one factor's levels",
        lambda f: f.free_columns_beside_a_factor,
        [ELIMINATION, LBFGS],
    ),
    Rule(
        "L1 on many sparse columns, under a loss that is not curved everywhere",
        lambda f: f.l1_on_many_columns and f.suits_proximal_ascent,
        [SMOOTH_CD_TRIAL, PROXIMAL_SDCA, WORKING_COLUMNS, CD, LBFGS],
    ),
    Rule(
        "L1 on many columns",
        lambda f: f.l1_on_many_columns,
        [CD_TRIAL, WORKING_COLUMNS, CD, LBFGS],
    ),
    Rule(
        "Bounds or unequal penalties on 1,000 or more sparse columns",
        lambda f: f.suits_proximal_ascent,
        [PROXIMAL_SDCA, SECOND_ORDER, LBFGS],
    ),
    Rule(
        "Hessians are cheap",
        lambda f: f.hessians_are_cheap,
        [SECOND_ORDER, LBFGS],
    ),
    Rule(
        "Dual ascent suits the data, and the loss is curved everywhere",
        lambda f: f.suits_dual_ascent and not f.goes_flat,
        [SDCA, LBFGS_TRIAL, SECOND_ORDER, LBFGS],
    ),
    Rule(
        "Dual ascent suits the data, or a kink meets L2 on 1,000 or more sparse columns",
        lambda f: f.suits_dual_ascent or (f.kinked and f.l2_on_many_sparse_columns),
        [SDCA, WORKING_ROWS, SECOND_ORDER, LBFGS],
    ),
    Rule(
        "L2 on 1,000 or more sparse columns",
        lambda f: f.l2_on_many_sparse_columns,
        [LBFGS_BY_DIAGONAL, SDCA, WORKING_ROWS, SECOND_ORDER, LBFGS],
    ),
    Rule(
        "Anything else",
        lambda f: True,
        [LBFGS_TRIAL, WORKING_ROWS, SECOND_ORDER, LBFGS],
    ),
]


def plan(problem: Problem, solver: str, tol: float, seed: int, follows_start: bool) -> list[Stage]:
    """`follows_start` asks for iterates that go on from the start, each a sensible model."""
    if solver != "auto":
        if reason := refusal(solver, problem):
            raise ValueError(
                f"solver={solver!r} cannot fit this model: {reason}. Use solver='auto'."
            )
        return [stage(solver, problem, seed=seed)]
    facts = Facts(problem, tol, follows_start)
    rule = next(rule for rule in RULES if rule.applies(facts))
    return _corrected_sample(facts) + [each for step in rule.steps for each in step.stages(facts)]
