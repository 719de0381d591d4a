"""Trials of the user's densities and of the categories' cuts, so that a mistake costs no processing."""

from contrib import UserError
from tasks.hep.analysis import Analysis
from tasks.hep.fitter.layout import Layout
from tasks.hep.fitter.shapes import OwnDensity
from tasks.hep.physics import categories, skim
from tasks.hep.schema import SCORE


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
    """Look for an overlap among the first candidates of the first file. The fit itself looks at all."""
    document = analysis.documents[variation]
    own = [channel for channel in layout.channels if channel.sample == sample]
    channels = [channel for channel in own if channel.wildcards == own[0].wildcards]
    names = categories.columns_for(channels, document.fit.observable)
    if len(channels) < 2 or SCORE in names or document.is_toy or document.samples[sample].task:
        return
    category, path = analysis.listing(variation, sample).sources()[0]
    if chunk := skim.selected_sample(path, analysis.recipe(variation, sample, category), names):
        masks = [categories.in_cut(chunk, channel, document.fit.observable) for channel in channels]
        categories.refuse_overlap(channels, masks)


def try_the_fit(analysis: Analysis, variation: str) -> None:
    layout = analysis.layout(variation, analysis.listing(variation, "data").categories())
    place = analysis.place(variation)
    try:
        _try_densities(layout)
        for sample in dict.fromkeys(channel.sample for channel in layout.channels):
            _try_categories(analysis, variation, layout, sample)
    except UserError as error:
        raise UserError(f"{place}: {str(error).removeprefix(f'{place}: ')}") from None
