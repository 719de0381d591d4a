"""Seeded nonsense for the engine's own parsers: each gives an answer or a clear refusal, and never a crash."""

import contextlib
import random

import pytest

from contrib.clusters.slurm import parse_states
from contrib.engine.base.naming import log_name, split_key, task_key
from contrib.engine.base.resources import parse_duration, parse_memory
from contrib.engine.base.yaml_loader import parse_yaml
from contrib.engine.tracking import scripts
from contrib.engine.worker import shell_template
from contrib.errors import UserError

PIECES = [
    *"019 .:-,=_|[]{}()'\"\\\n\t#&*!?$<>%/é\0",
    "GB",
    "h",
    "m",
    "_[",
    "PENDING",
    "<<",
    "- ",
    ": ",
    "{x}",
    "cd ",
    "!!",
]


def texts(seed, count=3000):
    chance = random.Random(seed)
    return ["".join(chance.choices(PIECES, k=chance.randrange(9))) for _ in range(count)]


@pytest.mark.parametrize("parse", [parse_memory, parse_duration])
def test_a_size_or_a_time_is_positive_or_refused(parse):
    values = []
    for text in texts(1):
        with contextlib.suppress(ValueError):
            values.append(parse(text))
    assert min(values) > 0


@pytest.mark.parametrize(
    "parse",
    [
        lambda text: parse_yaml(text.encode(), "c.yml"),
        lambda text: shell_template.fill(text, {"x": "a b"}.__getitem__),
        lambda text: list(scripts.named_scripts(scripts.words(text))),
        parse_states,
    ],
    ids=["yaml", "command", "scripts", "slurm"],
)
def test_text_is_read_or_refused(parse):
    read = 0
    for text in texts(2):
        with contextlib.suppress(UserError):
            parse(text)
            read += 1
    assert read > 300


def test_any_parameter_survives_in_a_key_and_gets_a_log_of_its_own():
    values = set(texts(3))
    keys = {text: task_key("F", {"a": text, "b": "1"}) for text in values}
    assert all(split_key(key) == ("F", {"a": text, "b": "1"}) for text, key in keys.items())
    logs = set(map(log_name, keys.values()))
    assert len(logs) == len(values)
    assert all(name.count("/") == 1 for name in logs)
