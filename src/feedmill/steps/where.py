"""The steps that `read` adds for `where`: what the source could not settle by itself."""

from dataclasses import replace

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
