"""What lies in a study's results, though the study as it stands would not make it."""

import os
import shlex
from collections.abc import Collection, Iterator

from contrib import count, natural_order
from contrib.storage import access
from tasks.metagenomics.samples import composed
from tasks.metagenomics.study import Study
from tasks.metagenomics.tables import RESULTS
from tasks.metagenomics.withdrawn import withdrawn_samples

_MOST_NAMED = 10


def _has_files(folder: str) -> bool:
    return bool(access.stat(folder) and access.list_files(folder))


def remarks(study: Study, samples: Collection[str], tables: Collection[str]) -> Iterator[str]:
    """`samples` are the names in the study, and `tables` the paths of its joined tables."""
    top = study.path("samples")
    on_disk = {composed(name) for name in os.listdir(top) if name[0] != "."} if os.path.isdir(top) else set()
    absent = on_disk.difference(samples, withdrawn_samples(study))
    left_out = sorted(absent.union(study.excluded) - withdrawn_samples(study), key=natural_order)
    for sample in left_out[:_MOST_NAMED]:
        if remark := _remark_on(study, sample):
            yield remark
    if len(left_out) > _MOST_NAMED:
        yield f"{count(len(left_out) - _MOST_NAMED, 'more sample')} may have files in {top} and in the upload."
    if old := [name for name in RESULTS if study.path(name) not in tables and os.path.exists(study.path(name))]:
        yield (
            f"{study.path()} holds {count(len(old), 'file')} of stages that no longer run, such as {old[0]}. "
            "They are not kept up to date, and may hold samples that are now left out."
        )


def _remark_on(study: Study, sample: str) -> str | None:
    places = [study.path("samples", sample)]
    if study.upload:
        places.append(f"{study.upload}/samples/{sample}")
    places = [place for place in places if _has_files(place)]
    is_excluded = sample in study.excluded
    if not places and not is_excluded:
        return None
    state = "is excluded" if is_excluded else "is not among the study's samples"
    remains = f"Its reads and tables remain in {' and '.join(places)}" if places else "It has no results"
    command = shlex.join(["greenpipe", "withdraw", sample, "--config", study.file])
    return f"Sample {sample} {state}. {remains}, and any logs of it are kept. To remove it all: {command}"
