"""Every check of tools and databases, made together so that one run lists all that is missing."""

import functools
import os
from collections.abc import Callable, Iterator

from contrib import UserError
from tasks.metagenomics import databases, profiles, programs
from tasks.metagenomics.study import Study


def _database_checks(study: Study) -> Iterator[Callable[[], None]]:
    for path in study.host_references:
        yield functools.partial(databases.check_host, path)
    if "metaphlan" in study.tools:
        yield functools.partial(_check_metaphlan_database, study)
    if "humann" not in study.tools:
        return
    for key, folder in study.humann_databases.items():
        if key == "nucleotide_database" and study.skips_pangenomes:
            yield functools.partial(databases.check_own_index, folder)
        else:
            yield functools.partial(databases.check_humann, key, folder)
    for name in study.groupings:
        yield functools.partial(databases.check_mapping, study.database("regroup", name))


def _check_metaphlan_database(study: Study) -> None:
    # The flag is only for the advice, so no image is pulled to learn it.
    flag = "--bowtie2db" if study.image("metaphlan") else programs.metaphlan_flags(None)[0]
    folder = study.database("metaphlan", "database")
    databases.check_metaphlan(folder, study.metaphlan_index, flag, for_humann="humann" in study.tools)


def _failures(checks: Iterator[Callable[[], None]]) -> Iterator[str]:
    for check in checks:
        try:
            check()
        except UserError as error:
            yield str(error)


def _program_checks(study: Study, *, with_images: bool) -> Iterator[Callable[[], None]]:
    for tool in study.tools:
        image = study.image(tool)
        if with_images or not image:
            for program in study.programs(tool):
                yield functools.partial(programs.check_program, program.command, image, study.tools)


@functools.cache
def check_study(config: str) -> None:
    study = Study(config)
    problems = list(_failures(_database_checks(study)))
    # Images are large: none is pulled for a run that cannot start anyway.
    problems += _failures(_program_checks(study, with_images=not problems))
    if problems:
        raise UserError("\n".join(f"{study.file}: {problem}" for problem in dict.fromkeys(problems)))


@functools.cache
def _pangenome_species(folder: str) -> set[str]:
    return databases.pangenome_species(folder)


def check_profile(study: Study, sample: str) -> None:
    path = study.given_profile(sample)
    if path and os.path.isfile(path):
        profiles.check_given(path, _pangenome_species(study.database("humann", "nucleotide_database")))
