"""A Dataset's steps, made again from their records as JSON and what they have fitted."""

import json

import feedmill as fm
from feedmill.plan.plan import Plan
from feedmill.steps import rebuild

# All that a record cannot hold.
_CODE = {"map": ["fn", "first_rows", "ids", "number"], "filter": ["condition"]}


def rebuilt(dataset):
    fitted, plan = dataset._plan.fitted().steps, Plan(dataset._plan.source)
    for step in (*fitted, *dataset._plan.steps[len(fitted) :]):
        record = json.loads(json.dumps(step.record, allow_nan=False))
        code = {name: getattr(step, name) for name in _CODE.get(step.name, [])}
        plan = plan.then(rebuild(record, plan.schema, fitted=step.fitted, **code))
    return fm.Dataset(plan)
