"""The sandbox's short cuts, against Jinja's own."""

from datetime import date

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from feedmill.models.sandbox import Reused, Sandbox
from feedmill.models.turn_tracking import GenerationTag

EXPRESSIONS = [
    *("m.role", "m.missing", "m.missing.more", "m._own", "m.items() | list", "m.get('items')"),
    *(
        "m.pop('role')",
        "m.clear()",
        "m.update(a=1)",
        "m.__class__",
        "m.role.split('s', maxsplit=1)",
    ),
    *("m.role.strip.__self__", "m.role.strip(1, 2)", "'{0.__class__}'.format(m)", "ns.n", "ns.nil"),
    *("ns.missing", "ns._own", "ns.__class__", "ns._Namespace__attrs", "ns.all.append(1)"),
    *(
        "ns.format(m)",
        "loop.index",
        "{'index': 5}.index",
        "m.role.index('s')",
        "{'a': m}.a.role ~ m.role",
        "[m] | map(attribute='role') | list",
        "loop.last",
        "loop.previtem",
        "loop._iterator",
        "m.role.title()",
    ),
    *("m['role']", "m['items']", "m['missing']['more']", "m['pop']('role')", "m['__class__']"),
    *("ns['n']", "ns['_own']", "messages[0]['role'][1:]", "{'a': m}['a'][m.role]", "m['_own']"),
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_it_allows_and_refuses_what_jinja_does(expression):
    source = (
        "{% set ns = namespace(n=1, nil=none, all=[], _own=2, format='{0.__class__}'.format) %}"
        f"{{% for m in messages %}}{{% set x = 1 %}}{{{{ {expression} }}}}{{% endfor %}}"
    )

    def outcome(sandbox):
        try:
            return sandbox.from_string(source).render(
                messages=[{"role": "user", "items": 3, "_own": 4}]
            )
        except Exception as error:
            return type(error), str(error)

    ours = Sandbox({}, date.today(), GenerationTag)
    assert outcome(ours) == outcome(ImmutableSandboxedEnvironment())


def test_a_reused_object_is_spelled_by_each_calls_own_options():
    source = "{{ t | tojson }}{{ t | tojson(sort_keys=true) }}{{ t | tojson }}{{ t }}{{ t._json }}"
    template = Sandbox({}, date.today(), GenerationTag).from_string(source)
    assert template.render(t=Reused(b=1, a=2)) == template.render(t={"b": 1, "a": 2})
