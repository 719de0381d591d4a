"""The `options` that a study passes through to a tool."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from contrib import UserError

_OURS = {
    "kneaddata": "--input1 --input2 --unpaired --output --output-prefix --scratch --reference-db --threads --log "
    "--log-level --cat-final-output --run-bmtagger -i1 -i2 -un -o -s -db -t",
    "metaphlan": "--input_type --output_file --bowtie2db --bowtie2out --db_dir --mapout --index --nproc "
    "--tmp_dir --tax_lev --install --force_download --biom_format_output --CAMI_format_output --legacy-output -o -t -x",
    "humann": "--input --input-format --output --output-basename --output-format --o-log --log-level --threads "
    "--resume --nucleotide-database --protein-database --metaphlan-options --remove-stratified-output -i -o -r",
}
"""Options that decide what is read, where reads are written, or what the output looks like."""
_WATCHED = (
    "--bypass-prescreen --bypass-nucleotide-index --bypass-nucleotide-search --taxonomic-profile --decontaminate-pairs"
)
"""Options that change the graph or the checks. The tools accept any abbreviation, which would go unnoticed here."""
_WHOLE = {"--metaphlan", "--biom"}
"""Options in their own right, though they look like abbreviations of the above."""
_FOLDERS = {"--bowtie2", "--trimmomatic", "--trf", "--fastqc", "--diamond", "--metaphlan"}
"""Their values are paths even with no dot or slash in them."""


@dataclass(frozen=True)
class Options:
    words: tuple[str, ...]
    files: tuple[str, ...]
    """The files that they name, such as adapters. These count as inputs."""

    def has(self, *flags: str) -> bool:
        return any(word.partition("=")[0] in flags for word in self.words)

    def value(self, flag: str) -> str | None:
        for word, following in reversed(list(zip(self.words, (*self.words[1:], None), strict=False))):
            name, equals, attached = word.partition("=")
            if name == flag:
                return attached if equals else following
        return None


def _words(given: Sequence[object] | str) -> list[str]:
    words: list[str] = []
    for item in shlex.split(given) if isinstance(given, str) else map(str, given):
        if words and re.fullmatch(r"--[\w-]+-options", words[-1]):
            words[-1] += f"={item}"  # or a value that starts with a dash is taken for an option
        elif re.match(r"--?\w[\w-]*\s", item) and not isinstance(given, str):  # an option with its value
            words += _words(item)
        else:
            words.append(item)
    return words


def parse_options(
    tool: str, given: Sequence[object] | str | None, resolve: Callable[[str], str] | None, place: str
) -> Options:
    """`resolve` turns a path as the study wrote it into one that works from the current folder.

    Without it the words stay as they were written, and no file is looked for.
    """
    try:
        words = _words(given or [])
    except ValueError as error:
        raise UserError(f"{place}: options: {error}.") from None
    # A short option's value may be attached to it, as in -s/tmp.
    for flag in sorted({re.split(r"=|(?<=^-\w)[\d/.~]", word)[0] for word in words} - _WHOLE):
        if flag in _OURS[tool].split():
            raise UserError(f"{place}: options: {flag} is set by greenpipe. Remove it.")
        longer = [full for full in f"{_OURS[tool]} {_WATCHED}".split() if full.startswith(flag) and full != flag]
        if flag.startswith("--") and longer:
            raise UserError(f"{place}: options: write {flag} in full. Did you mean {longer[0]!r}?")
    if resolve is None:
        return Options(tuple(words), ())
    files: list[str] = []
    folders = {word for flag, word in itertools.pairwise(re.split("[=\0]", "\0".join(words))) if flag in _FOLDERS}

    def located(text: str) -> str:
        path = resolve(text) if re.search(r"[./]", text) or text in folders else ""
        if not os.path.exists(path):
            return text
        if os.path.isfile(path):
            files.append(path)
        return os.path.abspath(path)

    def with_paths(word: str) -> str:
        """A path may be a whole word, or part of one as in ILLUMINACLIP:adapters.fa:2:30:10."""
        if (whole := located(word)) != word:
            return whole
        # KneadData splits the value of --NAME-options as a shell would.
        quote = shlex.quote if re.match(r"--[\w-]+-options=", word) else str

        def replaced(part: re.Match[str]) -> str:
            path = located(part[0])
            return path if path == part[0] else quote(path)

        return re.sub(r"[^\s=:,]+", replaced, word)

    return Options(tuple(map(with_paths, words)), tuple(dict.fromkeys(files)))
