"""Checkpoints of each layout, and files that must be refused."""

import argparse
import collections
import json
import os
import pickle
import sys
import types
from unittest import mock

import pytest
import safetensors.torch
import torch
from toy import OPENNMT

from cover_fast import store
from cover_fast.config import END, PAD, START, UNKNOWN
from cover_fast.convert.opennmt import convert

EMBEDDING = "encoder.embeddings.make_embedding.emb_luts.0.weight"


@pytest.fixture
def stored():
    """The default model's checkpoint, to be altered."""
    with torch.serialization.safe_globals([argparse.Namespace]):
        return torch.load(OPENNMT / "default.pt", weights_only=True)


@pytest.fixture
def converted(tmp_path):
    def call(checkpoint, **save_options):
        torch.save(checkpoint, tmp_path / "model.pt", **save_options)
        convert(tmp_path / "model.pt", tmp_path / "out")
        return tmp_path / "out"

    return call


@pytest.fixture
def refusal(tmp_path):
    """The message for a file's bytes, or for an object that torch saves."""

    def call(content):
        path = tmp_path / "model.pt"
        path.write_bytes(content) if isinstance(content, bytes) else torch.save(content, path)
        with pytest.raises(ValueError, match=r"model\.pt: ") as raised:
            convert(path, tmp_path / "out")
        assert list(tmp_path.iterdir()) == [path]
        assert "\n" not in str(raised.value)
        return str(raised.value)

    return call


@pytest.fixture
def foreign(monkeypatch):
    """Makes objects that are pickled under the name of a class that is not installed."""

    def make(path, **attributes):
        parts = path.split(".")
        for end in range(1, len(parts)):
            if (module := ".".join(parts[:end])) not in sys.modules:
                monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
        kind = type(parts[-1], (), {"__module__": module})
        instance = vars(sys.modules[module]).setdefault(parts[-1], kind)()
        vars(instance).update(attributes)
        return instance

    return make


def assert_is_the_default_model(folder, tmp_path):
    convert(OPENNMT / "default.pt", tmp_path / "default")
    for name in (store.WEIGHTS, store.SOURCE_VOCABULARY, store.TARGET_VOCABULARY):
        assert (folder / name).read_bytes() == (tmp_path / "default" / name).read_bytes()


@pytest.mark.parametrize("version", ["0.4", "0.7"])
def test_the_oldest_layouts_with_their_pickled_optimiser(
    stored, converted, foreign, tmp_path, version
):
    vocab = {}
    for side in ("src", "tgt"):
        stoi = collections.defaultdict(int, one=1)
        vocab[side] = foreign("torchtext.vocab.Vocab", itos=stored["vocab"][side], stoi=stoi)
        if version == "0.7":
            vocab[side] = [(side, foreign("torchtext.data.field.Field", vocab=vocab[side]))]
    adam = torch.optim.Adam([weight := torch.nn.Parameter(torch.ones(2))])
    adam.state[weight] = {"step": 1}
    old = {
        "vocab": list(vocab.items()) if version == "0.4" else vocab,
        "opt": argparse.Namespace(rnn_type="LSTM", global_attention="general", dropout=0.0),
        "generator": {f"0.{name}": x for name, x in stored["generator"].items()},
        "optim": foreign("onmt.utils.optimizers.Optimizer", optimizer=adam),
    }
    folder = converted(stored | old, _use_new_zipfile_serialization=False)
    assert_is_the_default_model(folder, tmp_path)
    assert store.load_settings(folder).search.length_penalty == 0


def test_weights_in_safetensors_files_beside_the_checkpoint(stored, converted, tmp_path):
    generator = {f"generator.{name}": x for name, x in stored.pop("generator").items()}
    safetensors.torch.save_file(stored.pop("model"), tmp_path / "model.00.safetensors")
    safetensors.torch.save_file(generator, tmp_path / "model.01.safetensors")
    assert_is_the_default_model(converted(stored), tmp_path)


def test_half_precision_is_widened(stored, converted):
    stored["model"] = {name: x.half() for name, x in stored["model"].items()}
    weight = store.load_model(converted(stored)).embedding.weight
    assert torch.equal(weight[4:], stored["model"][EMBEDDING][4:].float())


@pytest.mark.parametrize(
    ("lacking", "ending", "limit_cap"),
    [
        ([], "top", 250),
        (["rotary_theta"], "top", None),
        (["rotary_theta", "sliding_window"], "top-and-beam", None),
    ],
)
def test_each_version_of_3_gets_its_own_search(stored, converted, lacking, ending, limit_cap):
    for name in lacking:
        delattr(stored["opt"], name)
    search = store.load_settings(converted(stored)).search
    assert (search.ending, search.limit_cap) == (ending, limit_cap)


def test_tokens_keep_their_spelling_and_their_order(stored, converted):
    odd = ["a\u00a0b", "\u2581", "\u3000", "e\u0301", "x\u2028y", "\ufeff", "<UNK>", "\t"]
    stored["vocab"]["src"][4:12] = stored["vocab"]["tgt"][4:12] = odd
    folder = converted(stored)
    for tokenizer in store.load_tokenizers(folder, store.load_config(folder)):
        assert tokenizer.encode(" ".join(odd)) == list(range(4, 12))
        assert tokenizer.decode(range(4, 12)) == " ".join(odd)
    tokens = json.loads((folder / store.TARGET_VOCABULARY).read_bytes())["tokens"]
    assert tokens == ["<blank>", "<unk>", *stored["vocab"]["tgt"][2:]]


def test_a_source_may_spell_any_special_token(stored, converted):
    source = store.load_tokenizers(folder := converted(stored), store.load_config(folder)).source
    assert source.encode("<blank> <unk> <s> </s>") == [PAD, UNKNOWN, START, END]
    assert source.ended([PAD, 5, PAD]) == [PAD, 5, UNKNOWN]  # or a search would drop it


def test_a_source_gets_the_end_token_only_if_it_did_in_training(stored, converted, caplog):
    stored["opt"]._all_transform = {"suffix", "bpe", "filtertoolong"}
    stored["opt"].data["corpus"] |= {"transforms": ["suffix"], "src_suffix": "</s>"}
    folder = converted(stored)
    assert store.load_tokenizers(folder, store.load_config(folder)).source.ended([5]) == [5, END]
    assert ["the bpe transform" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("option", "value", "name"),
    [
        ("rnn_type", "GRU", "GRU cells"),
        ("encoder_type", "transformer", "a Transformer encoder"),
        ("decoder_type", "cnn", "a cnn decoder"),
        ("copy_attn", True, "copy attention"),
        ("coverage_attn", True, "coverage"),
        ("context_gate", "both", "a context gate"),
        ("global_attention", "none", "without attention"),
        ("global_attention_function", "sparsemax", "sparsemax attention"),
        ("position_encoding", True, "position encoding"),
        ("model_task", "lm", "a language model"),
    ],
)
def test_what_we_cannot_run_is_refused_by_name(stored, refusal, option, value, name):
    setattr(stored["opt"], option, value)
    assert name in refusal(stored)


@pytest.mark.parametrize(
    ("name", "weight", "cause"),
    [
        (EMBEDDING.replace(".0.", ".1."), torch.ones(5, 2), "word features"),
        ("decoder.gate.weight", torch.ones(2), "has the weight decoder.gate.weight"),
        ("decoder.attn.linear_in.weight", None, "lacks the weight decoder.attn.linear_in.weight"),
        ("decoder.attn.linear_in.weight", torch.ones(3, 3), "do not fit together"),
        (EMBEDDING, torch.ones(12), "do not fit together"),
        (EMBEDDING, torch.ones(5, 12), "5 rows of weights for 16 tokens"),
        (EMBEDDING, torch.full((12, 12), torch.nan), "holds NaN"),
        (EMBEDDING, "text", "not a tensor"),
        ("decoder.attn.linear_in.weight", torch.tensor(1.0), "a single number"),
        (EMBEDDING, torch.ones(16, 12, device="meta"), "a meta tensor"),
        (EMBEDDING, torch.ones(16, 12).to_sparse(), "not a dense tensor"),
        (EMBEDDING, torch.full((16, 12), 1e300, dtype=torch.float64), "infinity"),
        ("encoder.embeddings.emb_luts.0.weight", torch.ones(16, 12), "older than 0.1"),
    ],
)
def test_weights_that_make_no_model_are_refused(stored, refusal, name, weight, cause):
    stored["model"] = {k: x for k, x in (stored["model"] | {name: weight}).items() if x is not None}
    assert cause in refusal(stored)


def test_a_flipped_byte_in_a_weight_is_refused(stored, refusal):
    whole = bytearray((OPENNMT / "default.pt").read_bytes())
    whole[whole.index(stored["model"][EMBEDDING].numpy().tobytes()) + 100] ^= 1
    assert "does not match its checksum" in refusal(bytes(whole))


def test_a_checkpoint_that_was_saved_without_checksums(stored, converted, tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        folder = converted(stored)
    finally:
        torch.serialization.set_crc32_options(True)
    assert_is_the_default_model(folder, tmp_path)


@pytest.mark.parametrize("token", ["</s>", "<s>", "<blank>", "<unk>", "word"])
@pytest.mark.parametrize("is_last", [True, False])
def test_a_token_that_is_listed_twice_has_the_id_that_stoi_gave_it(
    stored, converted, foreign, token, is_last
):
    itos = stored["vocab"]["tgt"]
    itos[5], itos[9] = "word", token
    used = 9 if is_last else itos.index(token)
    stoi = collections.defaultdict(int, {x: i for i, x in enumerate(itos)} | {token: used})
    stored["vocab"]["tgt"] = foreign("torchtext.vocab.Vocab", itos=itos, stoi=stoi)
    folder = converted(stored)
    rows = store.load_model(folder).decoder.output_weight
    target = store.load_tokenizers(folder, store.load_config(folder)).target
    read, unknown = target.encode(f"{token} unheard-of")
    assert torch.equal(rows[[read, unknown]], stored["generator"]["weight"][[used, 0]])
    assert read == {"</s>": END, "<s>": START, "<blank>": PAD}.get(token, read)


def test_other_files_are_refused_with_their_cause(stored, refusal, foreign):
    whole = (OPENNMT / "default.pt").read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-9], b"", b"some text\n"):
        assert "truncated, or not a checkpoint" in refusal(content)
    assert "a bare state dict" in refusal(stored["model"])
    fairseq = {"args": argparse.Namespace(), "model": stored["model"]}
    assert "not an OpenNMT-py checkpoint, which has opt and vocab: it has args" in refusal(fairseq)
    assert "names 'omegaconf.DictConfig'" in refusal({"cfg": foreign("omegaconf.DictConfig")})
    oldest = {"opt": stored["opt"], "dicts": {"src": foreign("onmt.Dict.Dict")}}
    assert "older than 0.1" in refusal(oldest)
    assert "it holds a Tensor" in refusal(torch.ones(2))
    assert "no src vocabulary" in refusal(stored | {"vocab": 7})
    assert "no model.00.safetensors" in refusal({"opt": stored["opt"], "vocab": stored["vocab"]})


@pytest.mark.parametrize(("function", "name"), [(os.system, "os.system"), (print, "print")])
def test_a_function_that_a_pickle_names_is_never_called(stored, refusal, capfd, function, name):
    class Call:
        def __reduce__(self):
            return function, ("echo called",)

    for content in (stored | {"optim": Call()}, pickle.dumps(Call(), 2), pickle.dumps(Call(), 4)):
        assert f"{name}', which is no part of an OpenNMT-py text model" in refusal(content)
    assert capfd.readouterr().out == ""


def test_a_failure_in_writing_leaves_nothing(tmp_path):
    full = mock.patch.object(store, "save_config", side_effect=OSError("no space left"))
    with full, pytest.raises(OSError, match="no space left"):
        convert(OPENNMT / "default.pt", tmp_path / "new" / "out")
    assert not any(tmp_path.iterdir())
