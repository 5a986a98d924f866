"""Small models and corpora that several tests use."""

import random
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

from cover_fast import ModelConfig, Seq2Seq, Shortlist, TrainingConfig
from cover_fast.decoding.native import NativeSearch

FIXTURES = Path(__file__).parent / "fixtures"
NUMBER_MODEL = FIXTURES / "model-v1"
OPENNMT = FIXTURES / "opennmt"
SENTENCE_MODEL = FIXTURES / "model-v2"
COMMAND = [sys.executable, "-m", "cover_fast"]
END = 3
NUMBERS = {"one": "eins", "two": "zwei", "three": "drei", "four": "vier", "five": "fünf"}
NUMBERS |= {"six": "sechs", "seven": "sieben", "eight": "acht"}
# Between them, every option of Luong's decoder, and every way of making its first state.
LUONG = {
    "bilinear": {"attention_score": "bilinear", "input_feeding": True},
    "dot": {"attention_score": "dot", "bidirectional": True, "bridge": True},
    "additive": {"input_feeding": True, "bidirectional": True, "encoder_layers": 3},
    "deep": {"attention_score": "dot", "encoder_layers": 1, "decoder_layers": 3, "conv_layers": 1},
}


def random_model(preset="cover", *, vocabulary=23, width=12, **overrides):
    """Untrained, with no bias at zero, and with scores far enough apart that ties are rare."""
    sizes = {"source_vocab_size": 19, "target_vocab_size": vocabulary}
    sizes |= {"embedding_size": width + 2, "hidden_size": width}
    if preset == "luong" and overrides.get("tie_embeddings"):
        sizes["embedding_size"] = width
    model = Seq2Seq(ModelConfig.preset(preset, **sizes | overrides)).eval()
    with torch.no_grad():
        model.decoder.output_matrix.mul_(2)
        for name, parameter in model.named_parameters():
            if "bias" in name:
                parameter.normal_(std=0.3)
    return model


def random_luong(kind, **overrides):
    return random_model("baseline", decoder="luong", **LUONG[kind] | overrides)


def random_sources(*lengths):
    return [[*torch.randint(4, 19, (length - 1,)).tolist(), END] for length in lengths]


def random_shortlist(vocabulary):
    return Shortlist(
        torch.randint(4, vocabulary, (vocabulary // 3,)), torch.randint(vocabulary, (19, 3))
    )


def number_pairs(count, seed=0):
    chance = random.Random(seed)
    sentences = [chance.choices(list(NUMBERS), k=chance.randint(1, 4)) for _ in range(count)]
    return [(" ".join(words), " ".join(NUMBERS[word] for word in words)) for words in sentences]


def sentence_pairs(count, seed=0):
    """Number words made into sentences, with prices, format fields and names among them."""
    chance = random.Random(seed)

    def part():
        price, name = chance.randrange(1000), "".join(chance.choices("bdkloaiu", k=7)).title()
        spans = [(f"{price} euros", f"{price} Euro"), (name, name), ("{name}", "{name}")]
        return chance.choice(spans if chance.random() < 0.2 else list(NUMBERS.items()))

    def sentence(words):
        text = " ".join(words)
        return f"{text[0].upper()}{text[1:]}."

    sentences = ([part() for _ in range(chance.randint(1, 5))] for _ in range(count))
    return [tuple(map(sentence, zip(*parts, strict=True))) for parts in sentences]


def write_tsv(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return path


def number_run(folder, output="run", *, pairs=120, **settings):
    """The settings of a run that takes a second, with its corpora written into `folder`."""
    files = {
        "train": [write_tsv(folder / "train.tsv", number_pairs(pairs))],
        "valid": [write_tsv(folder / "valid.tsv", number_pairs(12, seed=1))],
        "output": folder / output,
    }
    small = {"size": "tiny", "hidden_size": 8, "tokenizer": "word", "dropout": 0.2}
    short = {"batch_tokens": 40, "max_steps": 8, "warmup_steps": 4, "device": "cpu"}
    return TrainingConfig(**files | small | short | settings)


def flags_of(config):
    flags = []
    for name, value in vars(config).items():
        if isinstance(value, bool):
            flags.append(f"--{'' if value else 'no-'}{name.replace('_', '-')}")
        elif value is not None:
            values = value if isinstance(value, tuple) else [value]
            flags += [f"--{name.replace('_', '-')}", *map(str, values)]
    return flags


def weights_of(config):
    """Everything in a run's checkpoint: weights, their average and the optimiser's state."""
    return load_file(Path(config.output, "training", "checkpoint.safetensors"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def is_native(engine):
    return isinstance(engine._search, NativeSearch)
