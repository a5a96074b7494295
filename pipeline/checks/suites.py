"""Builds Great Expectations suites and runs them. Only workers pay for importing the library."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pyarrow as pa

from ...features.errors import UsageError
from .config import Expectation
from .results import Check

_COLUMN_ARGUMENTS = ("column", "column_A", "column_B")


@dataclass(frozen=True)
class Rule:
    """One expectation, with the name under which it is reported."""

    check: Check
    type: str
    arguments: Mapping[str, Any]
    remedy: str = ""

    @property
    def columns(self) -> list[str]:
        named = [self.arguments[key] for key in _COLUMN_ARGUMENTS if key in self.arguments]
        return [str(name) for name in (*named, *self.arguments.get("column_list", ()))]


@dataclass(frozen=True)
class Breach:
    rule: Rule
    detail: str
    positions: Sequence[int] = ()
    """The rows at fault, if `validate` was asked for them."""


def present(table: str, column: str) -> Rule:
    check = Check(name="null keys", table=table, subject=column, limit="never missing")
    return Rule(check, "expect_column_values_to_not_be_null", {"column": column})


def bounds(low: float | None, high: float | None) -> str:
    ends = {"at least": low, "at most": high}
    return " and ".join(f"{word} {end:g}" for word, end in ends.items() if end is not None)


def between(
    check: Check, column: str, low: float | None, high: float | None, remedy: str = ""
) -> Rule:
    return Rule(
        check.model_copy(update={"limit": check.limit or bounds(low, high)}),
        "expect_column_values_to_be_between",
        {"column": column, "min_value": low, "max_value": high},
        remedy,
    )


def own_rules(expectations: Sequence[Expectation], table: str) -> tuple[Rule, ...]:
    """The project's own expectations of a table."""
    rules, remedy = [], "If such rows are right, change the entry in checks.expect."
    for each in expectations:
        if each.table == table:
            bare = Rule(Check(name=each.type, table=table), each.type, each.arguments)
            rest = (f"{key}: {value}" for key, value in each.arguments.items() if key != "column")
            check = Check(
                name=each.type, table=table, subject=", ".join(bare.columns), limit=", ".join(rest)
            )
            rules.append(Rule(check, each.type, each.arguments, remedy))
    return tuple(rules)


def validate(rows: pa.Table, rules: Sequence[Rule], *, positions: bool = False) -> list[Breach]:
    """The rules that the rows break, in the order given."""
    if not rules or not len(rows):
        return []
    # The library hashes every column that it is given.
    frame = rows.select(list({name: None for rule in rules for name in rule.columns})).to_pandas()
    with warnings.catch_warnings(action="ignore"):
        definition = _batch_definition()
        from great_expectations import ExpectationSuite

        # A suite drops an expectation equal to an earlier one, which has the same answer anyway.
        suite = ExpectationSuite("rankline", [_built(*each) for each in enumerate(rules)])
        outcome = definition.get_batch({"dataframe": frame}).validate(
            suite, result_format="COMPLETE" if positions else "BASIC"
        )
    failed = {each.expectation_config.meta["place"]: each for each in outcome.results}
    return [
        _breach(rules[place], failed[place])
        for place in sorted(failed)
        if not failed[place].success
    ]


@cache
def _batch_definition() -> Any:
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("rankline").add_dataframe_asset("rows")
    return asset.add_batch_definition_whole_dataframe("all")


def _built(place: int, rule: Rule) -> Any:
    from great_expectations.exceptions import ExpectationNotFoundError
    from great_expectations.expectations.registry import get_expectation_impl

    try:
        return get_expectation_impl(rule.type)(**{**rule.arguments, "meta": {"place": place}})
    except ExpectationNotFoundError:
        raise UsageError(
            f'checks.expect: Great Expectations has no "{rule.type}". '
            "Write the name like expect_column_values_to_be_in_set."
        ) from None
    except (ValueError, TypeError) as error:
        problem = " ".join(str(error).split())
        raise UsageError(f"checks.expect: {rule.type}: {problem}. Correct its `with`.") from None


def _breach(rule: Rule, outcome: Any) -> Breach:
    result = outcome.result
    if not result:
        errors = outcome.exception_info or {}
        nested = [each for each in errors.values() if hasattr(each, "get")]
        if causes := [
            text for each in (errors, *nested) if (text := each.get("exception_message"))
        ]:
            raise UsageError(
                f'checks.expect: {rule.type} cannot run on "{rule.check.subject}" of '
                f"{rule.check.table}: {causes[0]}\nCorrect its `with`."
            )
    if "unexpected_count" in result:
        examples = dict.fromkeys(f"{value!r:.40}" for value in result["partial_unexpected_list"])
        found = (
            f"{result['unexpected_count']:,} of {result['element_count']:,} rows, "
            f"such as {', '.join(list(examples)[:3])}"
        )
    else:
        found = f"found {result.get('observed_value')!s:.200}"
    detail = f"{found} (required: {rule.check.limit})." if rule.check.limit else f"{found}."
    return Breach(rule, detail, result.get("unexpected_index_list") or ())
