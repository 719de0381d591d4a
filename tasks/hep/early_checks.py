"""Trials of the user's densities and of the categories' cuts, so that a mistake costs no processing."""

from contrib import UserError
from tasks.hep.analysis import Analysis
from tasks.hep.fitter.layout import Layout
from tasks.hep.fitter.shapes import OwnDensity
from tasks.hep.physics import categories, skim
from tasks.hep.schema import SCORE

_MOST_CHUNKS = 20
"""A trial reads no more chunks than this, because it runs on the shared login node."""


def _try_densities(layout: Layout) -> None:
    known = {name: each.centres[0] for each in layout.constraints for name in each.names}
    known |= {name: each.start for name, each in layout.parameters.items() if each.start is not None}
    known |= {name: each.value for name, each in layout.parameters.items() if each.value is not None}
    for channel in layout.channels:
        for term in channel.terms:
            if not term.function or not known.keys() >= set(term.parameters):
                continue
            density = OwnDensity(*channel.range, term.function, term.function.file)
            if fault := density.fault([known[name] for name in term.parameters]):
                raise UserError(f"fit: {term.component}: at its start values, {fault}.")


def _try_categories(analysis: Analysis, variation: str, layout: Layout, sample: str) -> None:
    """Read until every category has had a candidate, and look for an overlap on the way. The fit itself reads all."""
    document, observable = analysis.documents[variation], analysis.documents[variation].fit.observable
    own = [channel for channel in layout.channels if channel.sample == sample]
    names = categories.columns_for(own, observable)
    if SCORE in names or document.is_toy or document.samples[sample].task:
        return
    unseen, chunks = {channel.name: channel for channel in own}, 0
    for category, path in analysis.listing(variation, sample).sources():
        channels = [channel for channel in own if categories.has_wildcards(category, channel)]
        if not any(channel.name in unseen for channel in channels):
            continue
        recipe = analysis.recipe(variation, sample, category)
        if skim.needs_own_python(recipe, names):
            return
        for chunk in skim.selected_chunks(path, recipe, names):
            masks = [categories.in_cut(chunk, channel, observable) for channel in channels]
            categories.refuse_overlap(channels, masks)
            for channel, mask in zip(channels, masks, strict=True):
                if mask.any():
                    unseen.pop(channel.name, None)
            chunks += 1
            if not unseen or chunks == _MOST_CHUNKS:
                return
    # If all are empty, the stages tell which cut has left nothing.
    if len(unseen) < len(own):
        raise UserError(f"fit: {categories.empty_category(next(iter(unseen.values())))}")


def try_the_fit(analysis: Analysis, variation: str) -> None:
    layout = analysis.layout(variation, analysis.listing(variation, "data").categories())
    place = analysis.place(variation)
    try:
        _try_densities(layout)
        for sample in dict.fromkeys(channel.sample for channel in layout.channels if channel.cut):
            _try_categories(analysis, variation, layout, sample)
    except UserError as error:
        raise UserError(f"{place}: {str(error).removeprefix(f'{place}: ')}") from None
