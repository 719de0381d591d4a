"""The list of a study's withdrawn samples. It lies beside the analysis file, so that no later run makes them again."""

import contextlib
import datetime
from pathlib import Path

from contrib import UserError
from contrib.files import write_whole
from tasks.metagenomics.samples import composed, find_samples
from tasks.metagenomics.study import Study

_HEADING = "# Samples that `greenpipe withdraw` has removed, and when. No run analyses them. Format 1.\n"


def _text(study: Study) -> str:
    file = Path(study.withdrawals_file)
    return file.read_text(encoding="utf-8-sig") if file.exists() else _HEADING


def withdrawn_samples(study: Study) -> set[str]:
    lines = [line for line in _text(study).splitlines() if line.strip() and not line.startswith("#")]
    return {composed(line.partition("\t")[0].strip()) for line in lines}


def note_withdrawal(study: Study, sample: str) -> None:
    if sample not in withdrawn_samples(study):
        text = f"{_text(study).rstrip()}\n{sample}\t{datetime.date.today()}\n"
        write_whole(study.withdrawals_file, text.encode())


def listed_reads(study: Study) -> dict[str, list[str]]:
    """Return each sample's raw files. A sheet that is gone or faulty must not stop a withdrawal."""
    with contextlib.suppress(UserError):
        found = find_samples(study.sources, single_end=study.is_single_end)
        return {name: [path for lane in lanes for path in lane] for name, lanes in found}
    return {}
