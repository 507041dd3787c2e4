"""The steps that `read` adds for `where`: what the source could not settle by itself."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from feedmill.columns import fields
from feedmill.formats.options import ReadOptions
from feedmill.plan.plan import Plan
from feedmill.steps.filter import Filter
from feedmill.steps.select import Select


def with_compared_columns(options: ReadOptions) -> ReadOptions:
    """For the source, which must give them even where `columns` leaves them out."""
    if not (options.where and options.columns):
        return options
    return replace(options, columns=(*options.columns, *options.where.names))


def matching(plan: Plan, options: ReadOptions) -> Plan:
    """`options` are as the user gave them."""
    if not (where := options.where):
        return plan
    schema, is_of_read = plan.schema, all(step.is_of_read for step in plan.steps)
    is_settled = not plan.steps and plan.source.settled == where
    if not is_settled:
        plan = plan.then(Filter(schema, where.as_expression(schema), is_of_read=is_of_read))
    if options.columns:
        # A pattern such as "*" does not mean a field that is a column just to be compared.
        inner = {fields.dotted(path) for path, _ in fields.within(fields.columns_of(schema))}
        own = [each for each in fields.columns_of(schema) if each[0] not in inner & {*where.names}]
        if (names := fields.match([options.columns], own)) != schema.names:
            plan = plan.then(Select(schema, names, is_of_read=is_of_read))
    return plan


def with_types(plan: Plan, types: Mapping[str, pa.DataType]) -> Plan:
    """As the source's own method, for a plan with no steps but these. What they compare stays."""
    compared = {name for s in plan.steps if isinstance(s, Filter) for name in s.inputs_for([])}
    typed = Plan(plan.source.with_types({n: t for n, t in types.items() if n not in compared}))
    for step in plan.steps:
        typed = typed.then(replace(step, input_schema=typed.schema))
    return typed
