"""Reading a Snakefile, once for each process."""

import argparse
import contextlib
import os
import pickle
from dataclasses import dataclass

import cloudpickle

from contrib.snakefiles import rule_code
from contrib.snakefiles.internals import Workflow


@dataclass
class Snakefile:
    workflow: Workflow
    codes: dict[str, rule_code.Code]
    """Each rule's code. It is taken at once, because input functions may later change the Snakefile's variables."""


_read: dict[bytes, Snakefile] = {}


def read(options: argparse.Namespace) -> Snakefile:
    """Read the Snakefile in the driver. Local task processes that are forked later need not read it again."""
    options.reading = os.urandom(8)
    # The resources of each job are sent with it. Those on the command line may hold functions.
    sent = argparse.Namespace(**vars(options))
    vars(sent).update(resources={}, default_resources=None, set_resources={}, set_threads={})
    options.pickled = cloudpickle.dumps(sent)
    return _parse(options)


def _parse(options: argparse.Namespace) -> Snakefile:
    workflow = Workflow(options)
    with workflow.plain_errors():
        codes = {name: rule_code.code_of(workflow, rule) for name, rule in workflow.rules.items()}
    _read[options.reading] = Snakefile(workflow, codes)
    return _read[options.reading]


def read_as_driver_did(reading: bytes, pickled_options: bytes) -> Snakefile:
    if reading in _read:
        return _read[reading]
    options = pickle.loads(pickled_options)
    with contextlib.chdir(options.started_in):
        return _parse(options)
