from pathlib import Path

import pytest

from cover_fast import TrainingConfig

FILES = {"train": ["a.tsv"], "valid": ["b.tsv"], "output": "c"}
RECIPES = sorted((Path(__file__).parents[2] / "recipes").glob("*.toml"))


def test_flags_override_a_file_as_windows_saves_it(tmp_path):
    (path := tmp_path / "run.toml").write_bytes(
        b"\xef\xbb\xbfbatch-tokens = 7\r\nseed = 2\r\nmax_steps = 9"
    )
    config = TrainingConfig.load(path, seed=3, epochs=1, **FILES)
    assert (config.batch_tokens, config.seed, config.max_steps) == (7, 3, None)


def test_the_flag_for_both_tokenizers_overrides_a_file_and_yields_to_a_sides_own(tmp_path):
    (path := tmp_path / "run.toml").write_text("source_tokenizer = 'char'")
    assert TrainingConfig.load(path, **FILES).tokenizer_kinds() == ("char", "subword")
    config = TrainingConfig.load(path, tokenizer="word", target_tokenizer="letter", **FILES)
    assert config.tokenizer_kinds() == ("word", "letter")


def test_counts_of_layers_override_the_preset():
    model = TrainingConfig(preset="bidirectional", conv_layers=2, **FILES).model_config()
    assert (model.bidirectional, model.conv_layers, model.encoder_layers) == (True, 2, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "unknown key 'epoch'; 'epochs', perhaps"),
        ("[training]\nepochs = 3", "unknown key 'training'"),
        ("epochs = 2.5", "epochs must be a whole number"),
        ("dropout = nan", "dropout must be at least 0"),
        ("preset = 'covers'", "preset must be one of baseline, cover"),
        ("init_from = 'a'\nhidden_size = 8", "hidden_size cannot be set with init_from"),
        ("init_from = 'a'\npreset = 'cover'", "preset cannot be set with init_from"),
        ("epochs: 3", "run.toml: not a TOML file"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        TrainingConfig.load(tmp_path / "run.toml", **FILES)


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_the_recipes_load(path):
    assert TrainingConfig.load(path, **FILES).model_config().attention
