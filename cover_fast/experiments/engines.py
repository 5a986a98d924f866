"""Engines whose encoders can be timed against each other."""

from collections.abc import Mapping
from dataclasses import replace

from cover_fast.decoding.native import NativeSearch
from cover_fast.decoding.parts import EngineParts, arrays_of, from_models
from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.store.shortlist import Shortlist


def sharing_a_decoder(
    models: Mapping[str, Seq2Seq], precision: str, shortlist: Shortlist | None = None
) -> dict[str, EngineParts]:
    """The parts of an engine for each of the models, which must have the same decoder.

    Two copies of a decoder can differ in speed by more than the encoders do, for no reason but
    where their weights lie in memory. So native engines all read the first model's copy.
    """
    (first_name, first_model), *others = models.items()
    first = from_models([first_model], precision, shortlist, threads=None)
    parts = {first_name: first}
    for name, model in others:
        if isinstance(first.search, NativeSearch):
            twin = first.search.engine.with_encoder(model.config, arrays_of(model))
            parts[name] = replace(first, search=NativeSearch(twin, None), config=model.config)
        else:
            parts[name] = from_models([model], precision, shortlist, threads=None)
    return parts
