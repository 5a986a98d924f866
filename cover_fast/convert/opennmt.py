"""From a checkpoint to a model folder that translates as OpenNMT-py does by default."""

import logging
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from cover_fast import store
from cover_fast.config import ModelConfig
from cover_fast.convert.checkpoint import Checkpoint
from cover_fast.convert.vocabularies import Side, has_end_suffix, read_source, read_target
from cover_fast.convert.weights import convert_weights
from cover_fast.store.arrays import write_tensors
from cover_fast.store.folder import checksums_of
from cover_fast.store.settings import SearchSettings, Settings, TextSettings
from cover_fast.system.files import refuse_lfs_pointer, remove
from cover_fast.text.tokenizer import Tokenizers
from cover_fast.text.vocabulary import Vocabulary

log = logging.getLogger(__name__)

# The defaults of onmt_translate, from each version in which they changed.
_SEARCH_0 = SearchSettings(
    ending="top-once",
    length_penalty=0.0,
    min_length=0,
    bars_special=False,
    limit_ratio=0.0,
    limit_extra=100,
)
_SEARCH_2_3 = replace(_SEARCH_0, ending="top-and-beam")
_SEARCH_3_0 = replace(_SEARCH_2_3, length_penalty=1.0, length_offset=1, limit_extra=250)
_SEARCH_3_4 = replace(_SEARCH_3_0, ending="top")
_SEARCH_3_5 = replace(_SEARCH_3_4, limit_ratio=1.25, limit_extra=5, limit_cap=250)

# Transforms that a model's input must go through too, unlike those that filter or add noise.
_REWRITING = {"bpe", "docify", "normalize", "onmt_tokenize", "prefix", "sentencepiece", "suffix"}


def convert(
    path: Path,
    output: Path,
    *,
    source_subwords: Path | None = None,
    target_subwords: Path | None = None,
) -> ModelConfig:
    """Writes the folder `output`, which must be new or empty. After an error it is as it was."""
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise ValueError(f"{output}: is not an empty folder; choose a new or empty --output")
    refuse_lfs_pointer(path)
    try:
        checkpoint = Checkpoint.read(path)
        source, target = read_source(checkpoint), read_target(checkpoint)
        config, weights = convert_weights(checkpoint, source, target)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    tokenizers = Tokenizers(
        _vocabulary(source, source_subwords, "source"),
        _vocabulary(target, target_subwords, "target"),
    )
    settings = Settings(
        text=TextSettings(split_sentences=False),
        search=_search_settings(checkpoint),
        checksums=checksums_of(tokenizers),
    )
    _write(output, config, settings, weights, tokenizers)
    _warn_of_transforms(checkpoint, has_subwords=source_subwords is not None)
    return config


def _search_settings(checkpoint: Checkpoint) -> SearchSettings:
    """A checkpoint has no version number, but each version added options."""
    options = checkpoint.options
    if "data_task" not in dict(checkpoint.vocab):
        return _SEARCH_2_3 if "valid_metrics" in options else _SEARCH_0
    if "rotary_theta" in options:
        return _SEARCH_3_5
    return _SEARCH_3_4 if "sliding_window" in options else _SEARCH_3_0


def _vocabulary(side: Side, subwords: Path | None, name: str) -> Vocabulary:
    model = None if subwords is None else subwords.read_bytes()
    try:
        vocabulary = Vocabulary(
            side.reordered(), subwords=model, ends=side.ends, shadowed=side.shadowed()
        )
        share = 1.0 if model is None else vocabulary.share_of_subwords()
    except (RuntimeError, UnicodeError):
        raise ValueError(f"{subwords}: damaged, truncated or not a sentencepiece model") from None
    if share < 0.5:
        raise ValueError(
            f"{subwords}: has only {share:.0%} of the checkpoint's {name} tokens, "
            f"so it is not the sentencepiece model that split the {name} text"
        )
    return vocabulary


def _write(
    output: Path,
    config: ModelConfig,
    settings: Settings,
    weights: dict[str, Tensor],
    tokenizers: Tokenizers,
) -> None:
    made = [folder for folder in (output, *output.parents) if not folder.exists()]
    output.mkdir(parents=True, exist_ok=True)
    try:
        write_tensors(output / store.WEIGHTS, weights)
        store.save_tokenizers(tokenizers, output)
        store.save_config(config, settings, output)
    except BaseException:
        for name in store.FILES:
            remove(output / name)
        for folder in made:
            folder.rmdir()
        raise


def _warn_of_transforms(checkpoint: Checkpoint, has_subwords: bool) -> None:
    used = checkpoint.options.get("_all_transform")
    left = _REWRITING & used if isinstance(used, set) else set()
    if has_subwords:
        left.discard("sentencepiece")
    if has_end_suffix(checkpoint):
        left.discard("suffix")
    for name in sorted(left):
        flags = ", or convert with --source-subwords and --target-subwords"
        advice = "prepare its input in the same way" + flags * (name == "sentencepiece")
        log.warning("the model was trained with the %s transform: %s", name, advice)
