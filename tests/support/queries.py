"""Small event files, a plain list-based interpreter of the query language, and random queries."""

import ast
import functools
import itertools
import random
from types import SimpleNamespace

import awkward as ak
import numpy as np
import uproot

EVENTS = [
    {"id": 0, "MET_pt": 10.0, "flag": True, "Jet_pt": [50.0, 20.0, 35.0], "Jet_eta": [0.5, -2.0, 1.5]},
    {"id": 1, "MET_pt": 20.0, "flag": False, "Jet_pt": [], "Jet_eta": []},
    {"id": 2, "MET_pt": 30.0, "flag": True, "Jet_pt": [45.0], "Jet_eta": [-0.25]},
    {"id": 3, "MET_pt": 40.0, "flag": False, "Jet_pt": [25.0, 60.0], "Jet_eta": [0.0, 3.0]},
]


def write_events(path, events=EVENTS, kind="tree", group=None):
    """`kind` is "tree", "rntuple" or "parquet". `group` is the rows in a basket, cluster or row group."""
    array, path = ak.Array(events), str(path)
    if kind == "parquet":
        ak.to_parquet(array, path, row_group_size=group)
        return path
    group = group or len(array) or 1
    first, *rest = ({name: array[name][at : at + group] for name in array.fields} for at in range(0, len(array), group))
    with uproot.recreate(path) as file:
        if kind == "tree":
            file.mktree("Events", first, counter_name=lambda name: f"n{name.partition('_')[0]}")
        else:
            file.mkrntuple("Events", first)
        for columns in rest:
            file["Events"].extend(columns)
    return path


def random_events(seed, count):
    """Numbers are multiples of 1/4, so arithmetic on them is exact and ties are common."""
    draw = np.random.default_rng(seed)

    def event(number):
        made = {"id": number, "MET_pt": draw.integers(40) / 4, "flag": bool(draw.integers(2))}
        for kind in ("Jet", "Muon"):
            size = draw.choice([0, 0, 1, 2, 3, 4])
            made[f"{kind}_pt"] = (draw.integers(0, 24, size) / 4).tolist()
            made[f"{kind}_charge"] = draw.integers(-2, 3, size).tolist()
        return made

    return [event(number) for number in range(count)]


class Seq(list):
    def __getitem__(self, key):
        return Seq(found) if isinstance(found := super().__getitem__(key), list) else found

    def Select(self, function):
        return Seq(map(function, self))

    def SelectMany(self, function):
        return Seq(item for element in self for item in _rows(function(element)))

    def Where(self, function):
        return Seq(filter(function, self))

    def OrderBy(self, key):
        return Seq(sorted(self, key=key))

    def OrderByDescending(self, key):
        return Seq(sorted(self, key=key, reverse=True))

    def Choose(self, count):
        return Seq(map(Seq, itertools.combinations(self, count)))

    def Concat(self, other):
        return Seq([*self, *other])

    def Aggregate(self, seed, function):
        return functools.reduce(function, self, seed)

    def Any(self, function):
        return any(self.Select(function))

    def All(self, function):
        return all(self.Select(function))

    def First(self):
        return self[0]

    def Last(self):
        return self[-1]

    def Min(self):
        return sorted(self)[0]

    def Max(self):
        return sorted(self)[-1]

    def Sum(self):
        return sum(self)

    Count, ElementAt = list.__len__, __getitem__


def _zip(parts):
    return Seq(SimpleNamespace(**dict(zip(parts, row, strict=True))) for row in zip(*parts.values(), strict=True))


def _rows(value):
    return _zip(value) if isinstance(value, dict) else value


def _alternative(value, default):
    try:
        return value()
    except (IndexError, AttributeError):
        return default


class _LazyAlt(ast.NodeTransformer):
    def visit_Call(self, call):
        self.generic_visit(call)
        if getattr(call.func, "id", "") == "Alt":
            call.args[0] = ast.parse(f"lambda: {ast.unparse(call.args[0])}", mode="eval").body
        return call


def interpret(steps, event):
    """The rows that one event gives. Raises IndexError where an element is asked for that is not there."""
    row = SimpleNamespace(**{name: Seq(value) if isinstance(value, list) else value for name, value in event.items()})
    for kind in ("Jet", "Muon"):
        setattr(row, kind, _zip({name: event[f"{kind}_{name}"] for name in ("pt", "charge")}))
    row.get = vars(row).get
    rows = Seq([row])
    for operator, text in steps:
        function = eval(ast.unparse(_LazyAlt().visit(ast.parse(text))), {"Zip": _zip, "Alt": _alternative})
        rows = getattr(rows, operator)(function)
    return rows


class RandomQueries:
    """Well-typed queries. A type is "event", "particle", "number", "bool", or ("seq" or "pair", type)."""

    def __init__(self, seed):
        self._random, self._names = random.Random(seed), (f"x{number}" for number in itertools.count())

    def steps(self):
        steps, row = [], "event"
        for _ in range(self._random.randrange(3)):
            if row == "event" and self._random.random() < 0.1:
                steps.append(("SelectMany", "lambda e: {'pt': e.Jet_pt, 'charge': e.Jet_charge}"))
                row = "particle"
            elif row == "event" and self._random.random() < 0.3:
                item = self._item()
                steps, row = [*steps, ("SelectMany", self._lambda(row, ("seq", item), {}, 2))], item
            else:
                steps.append(("Where", self._lambda(row, "bool", {}, 2)))
        kinds = ["number", "bool", *([("seq", "number"), ("seq", ("seq", "number"))] if row == "event" else [])]
        parts = [self._value(self._random.choice(kinds), {"e": row}, self._random.choice([2, 3, 4])) for _ in range(2)]
        return [*steps, ("Select", f"lambda e: {{'a': {parts[0]}, 'b': {parts[1]}}}")]

    def _item(self):
        return self._random.choice(["particle", "particle", "number", ("pair", "particle")])

    def _lambda(self, given, result, scope, depth):
        name = next(self._names)
        return f"lambda {name}: {self._value(result, {**scope, name: given}, depth)}"

    def _leaves(self, kind, scope):
        for name, own in scope.items():
            pair = isinstance(own, tuple) and own[0] == "pair"
            for text, held in [(f"{name}[0]", own[1]), (f"{name}[1]", own[1])] if pair else [(name, own)]:
                yield from [text] * (held == kind)
                fields = {
                    ("event", "number"): ["MET_pt", "id"],
                    ("event", "bool"): ["flag"],
                    ("event", ("seq", "number")): ["Jet_pt", "Muon_charge"],
                    ("event", ("seq", "particle")): ["Jet", "Muon"],
                    ("particle", "number"): ["pt", "charge"],
                }
                yield from (f"{text}.{field}" for field in fields.get((held, kind), ()))
            yield from [name] * (pair and kind == ("seq", own[1]))

    def _value(self, kind, scope, depth):
        choose, leaves = self._random.choice, list(self._leaves(kind, scope))
        if depth <= 0 or self._random.random() < 0.15:
            if kind == "number":
                return choose([*leaves[-4:], *leaves, choose(["1", "2", "-1", "2.5"])])
            if leaves:
                return choose(leaves)

        def value(own):
            return self._value(own, scope, depth - 1)

        def function(given, result):
            return self._lambda(given, result, scope, depth - 1)

        def number():
            return value("number")

        def element():
            """One that may not be there."""
            ends = ["First()", "ElementAt(1)", "ElementAt(-3)", "Where(lambda v: v > 1).Last()", "Max()"]
            return f"{event}.{choose(['Jet_pt', 'Muon_charge', 'Jet_pt', 'absent'])}.{choose(ends)}"

        item, loops = self._item(), "event" in scope.values()
        event = next((name for name, held in scope.items() if held == "event"), None)
        forms = [lambda: f"({value(kind)} if {value('bool')} else {value(kind)})"] * (depth > 0)
        if loops and kind in ("number", "particle") and (depth > 0 or not leaves):
            ends = ["First()", "Last()", "ElementAt(1)", "ElementAt(-2)"]
            forms.append(lambda: f"{value(('seq', kind))}.{choose(ends)}")
        if kind == "number":
            forms += [
                lambda: f"({number()} {choose('+-*')} {number()})",
                lambda: f"({number()} {choose(['/ 4', '// 2', '% 3', '** 2'])})".replace("(-1 **", "(1 **"),
                lambda: f"{choose(['min', 'max'])}({number()}, abs({number()}))",
            ]
            forms += loops * [
                lambda: f"{value('particle')}.pt",
                lambda: f"{event}.get({choose(['MET_pt', 'absent'])!r}, {choose(['1', '2.5'])})",
                lambda: f"Alt({element()} - {element()}, {number()})",
                lambda: f"{value(('seq', item))}.Count()",
                lambda: f"{value(('seq', 'number'))}.{choose(['Sum', 'Sum', 'Min', 'Max'])}()",
                lambda: f"{value(('seq', 'number'))}.Aggregate({number()}, lambda a, x: a / 2 - x)",
            ]
        elif kind == "bool":
            forms += [lambda: f"({number()} {choose(['<', '>=', '==', '!='])} {number()})"] * 2
            forms += (depth > 0) * [
                lambda: f"({number()} < {number()} <= {number()})",
                lambda: f"({value('bool')} {choose(['and', 'or'])} {choose(['', 'not '])}{value('bool')})",
                *[lambda: f"{value(('seq', item))}.{choose(['Any', 'All'])}({function(item, 'bool')})"] * loops,
            ]
        elif kind != "particle":
            own = kind[1]
            if isinstance(own, tuple) and own[0] == "pair":
                forms.append(lambda: f"{value(('seq', own[1]))}.Choose{choose(['(2)', '(3).Select(lambda t: t[1:])'])}")
            else:
                source = item if depth > 0 else "particle"
                forms += [lambda: f"{value(('seq', source))}.Select({function(source, own)})"] * (own != "particle")
            forms += (depth > 0) * [
                lambda: f"{value(kind)}.Where({function(own, 'bool')})",
                lambda: f"{value(kind)}.OrderBy{choose(['', 'Descending'])}({function(own, 'number')})",
                lambda: f"{value(kind)}.Concat({value(kind)})",
                lambda: f"{value(kind)}[{choose(['1:', ':2', '-2:', ':-1'])}]",
                lambda: f"{value(('seq', 'particle'))}.SelectMany({function('particle', kind)})",
            ]
            if own == "particle" and depth > 0:
                lists = f"{{'pt': {event}.Jet_pt, 'charge': {event}.Jet_charge}}"
                forms.append(lambda: f"Zip({lists})")
                forms.append(lambda: f"{event}.Muon.SelectMany(lambda _: {lists})")
                forms.append(lambda: f"{event}.get('Jet', [])")
        return choose(forms)()
