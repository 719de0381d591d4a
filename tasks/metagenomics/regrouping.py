"""Adding gene families up by EC number, KEGG orthologue or the like, as humann_regroup_table does."""

import bz2
import gzip
import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from contrib import UserError
from tasks.metagenomics import joining
from tasks.metagenomics.humann_tables import Kind

_KEPT_APART = ("UNMAPPED", "UNINTEGRATED")
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}


def _families_in(path: str) -> pa.Table:
    """Return each row's gene family, its `|species` if it has one, and its value."""
    rows = joining.read_rows(path)
    parts = pc.extract_regex(rows["row"], r"^(?P<family>[^|]*?)(?:: [^|]*)?(?P<species>\|.*)?$")
    return pa.table({name: pc.struct_field(parts, name) for name in ("family", "species")} | {"value": rows["value"]})


def _read_mapping(path: str, families: set[str]) -> pa.Table:
    """Each line of the file is a group and its gene families. Return the pairs for those of `families`."""
    pairs = {(name, name) for name in _KEPT_APART}
    kinds: set[str] = set()
    try:
        with _OPENERS.get(os.path.splitext(path)[1], open)(path, "rt", encoding="utf-8-sig") as file:
            for line in file:
                group, *members = line.strip().split("\t")
                kinds.update(member.partition("_")[0] for member in members[:2])
                pairs.update((family, group) for family in families.intersection(members))
    except (OSError, EOFError, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read as a mapping file: {error}.") from None
    ours = {family.partition("_")[0] for family in families}.difference(_KEPT_APART)
    if ours and ours.isdisjoint(kinds):
        raise UserError(
            f"{path} maps no {min(ours)} gene families. Each line must be a group and its families, separated by tabs."
        )
    family, group = zip(*sorted(pairs), strict=True)
    return pa.table({"family": family, "group": group})


def regroup(kind: Kind, tables: Mapping[str, str], mapping: str, paths: Mapping[str, str], scratch: str) -> int:
    """Regroup each sample's gene families and join them. Return the number of groups that were found."""
    families: set[str] = set()
    for path in tables.values():
        families.update(pc.unique(_families_in(path)["family"]).to_pylist())
    groups, regrouped = _read_mapping(mapping, families), {}
    for number, (sample, path) in enumerate(tables.items()):
        rows = _families_in(path).join(groups, "family", use_threads=False)
        names = pc.binary_join_element_wise(rows["group"].fill_null("UNGROUPED"), rows["species"], "")
        sums = pa.table({"row": names, "value": rows["value"]}).group_by("row", use_threads=False)
        regrouped[sample] = os.path.join(scratch, f"regrouped-{number}.tsv")
        with open(regrouped[sample], "w", encoding="utf-8") as file:
            file.write(f"{kind.corner}\t{kind.measure}\n")
            for row in sums.aggregate([("value", "sum")]).to_pylist():
                file.write(f"{row['row']}\t{row['value_sum']:.12g}\n")
    joining.join(kind, regrouped, paths, scratch)
    return len(pc.unique(groups["group"])) - len(_KEPT_APART)
