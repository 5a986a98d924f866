import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from toy import FIXTURES, NUMBER_MODEL, SENTENCE_MODEL, number_run, random_model

from cover_fast import Translator, load_model, save_model, train
from cover_fast.config import PRESETS
from cover_fast.convert.opennmt import convert
from cover_fast.store import BUNDLED_MODEL, load_config, load_settings, load_tokenizers
from cover_fast.store.arrays import read_arrays, write_tensors
from cover_fast.store.shapes import weight_shapes
from cover_fast.training.checkpoint import Checkpoint


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(NUMBER_MODEL, tmp_path / "model")


def edit_config(folder, *, version=1, **changes):
    stored = json.loads((folder / "config.json").read_text())
    stored = {"format_version": version, "model": stored["model"] | changes}
    (folder / "config.json").write_text(json.dumps(stored))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_model_comes_back_from_a_folder_that_has_moved(tmp_path, preset, dtype):
    model = random_model(preset, tie_embeddings=preset == "cover")
    save_model(model, tmp_path / "here", dtype=dtype)
    loaded = load_model((tmp_path / "here").rename(tmp_path / "there"))
    assert loaded.config == model.config
    assert not loaded.training
    expected = {name: x.to(dtype).float() for name, x in model.state_dict().items()}
    torch.testing.assert_close(loaded.state_dict(), expected, rtol=0, atol=0)


def test_a_loaded_model_can_be_trained_and_saved_over_itself(folder):
    model = load_model(folder)
    model.loss(torch.tensor([[5, 3]]), torch.tensor([[6, 3]])).backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    save_model(model, folder)
    torch.testing.assert_close(load_model(folder).state_dict(), model.state_dict())


@pytest.mark.parametrize("shortlist", [False, True])
def test_a_folder_of_format_1_opens_whole(shortlist):
    translator = Translator.load(NUMBER_MODEL, shortlist=shortlist)
    assert translator.translate(["three five one", "eight"]) == ["drei fünf eins", "acht"]


@pytest.mark.parametrize("name", sorted(path.name for path in NUMBER_MODEL.iterdir()))
@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_file_that_is_missing_or_truncated_is_named(folder, name, kept):
    data = (folder / name).read_bytes()
    if kept is None:
        (folder / name).unlink()
    else:
        (folder / name).write_bytes(data[: int(kept * len(data))])
    with pytest.raises((ValueError, FileNotFoundError), match=name):
        Translator.load(folder, shortlist=True)


@pytest.mark.parametrize("name", ["model.safetensors", "shortlist.safetensors"])
@pytest.mark.parametrize("damage", ["a zeroed quarter", "one bit"])
def test_damaged_tensors_are_named(tmp_path, name, damage):
    folder = shutil.copytree(BUNDLED_MODEL, tmp_path / "model")
    data = bytearray((folder / name).read_bytes())
    if damage == "one bit":
        data[len(data) // 2] ^= 1
    else:
        data[-(len(data) // 4) :] = bytes(len(data) // 4)
    (folder / name).write_bytes(data)
    with pytest.raises(ValueError, match=f"{name}: damaged"):
        Translator.load(folder, shortlist=True)


def test_saved_weights_have_a_checksum_that_another_tool_may_drop(folder):
    save_model(load_model(folder), folder)
    path = folder / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    with pytest.raises(ValueError, match=r"model.safetensors: damaged"):
        load_model(folder)
    store_weights_as(folder, torch.float32)
    assert Translator.load(folder).translate(["three five one"]) == ["drei fünf eins"]


def test_the_checksum_holds_for_tensors_that_are_not_stored_in_the_order_of_their_names(tmp_path):
    path = tmp_path / "mixed.safetensors"
    write_tensors(path, {"a": torch.ones(3).half(), "b": torch.ones(3)})  # the wider comes first
    assert read_arrays(path)["a"].tensor().tolist() == [1, 1, 1]
    path.write_bytes(path.read_bytes()[:-1] + bytes(1))
    with pytest.raises(ValueError, match=r"mixed\.safetensors: damaged"):
        read_arrays(path)


def test_a_damaged_checkpoint_is_not_resumed(tmp_path):
    train(number_run(tmp_path, max_steps=1), quiet=True)
    path = tmp_path / "run/training/checkpoint.safetensors"
    path.write_bytes(path.read_bytes()[:-1000] + bytes(1000))
    with pytest.raises(ValueError, match=r"checkpoint.safetensors: damaged"):
        train(number_run(tmp_path, max_steps=2), quiet=True)


def test_a_flipped_byte_anywhere_in_a_tokenizer_is_named(tmp_path):
    folder = shutil.copytree(SENTENCE_MODEL, tmp_path / "model")
    data, config = (folder / "source.model").read_bytes(), load_config(folder)
    for place in [*range(0, 300, 7), *range(300, len(data), len(data) // 40)]:
        flipped = data[:place] + bytes([data[place] ^ 0x80]) + data[place + 1 :]
        (folder / "source.model").write_bytes(flipped)
        with pytest.raises(ValueError, match=r"source.model: "):
            load_tokenizers(folder, config)


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [
        ("search", "bars_special", "false"),
        ("search", "length_penalty", "1"),
        ("search", "limit_ratio", None),
        ("search", "min_length", True),
        ("text", "split_sentences", 0),
        ("checksums", "source", 7),
    ],
)
def test_a_setting_of_the_wrong_type_is_named(tmp_path, section, name, value):
    stored = json.loads((SENTENCE_MODEL / "config.json").read_text())
    stored[section][name] = value
    (tmp_path / "config.json").write_text(json.dumps(stored))
    with pytest.raises(ValueError, match=f"config.json: .*{name} must be of type"):
        load_settings(tmp_path)


def swap_tokenizers(folder):
    (folder / "source.model").rename(folder / "held")
    (folder / "target.model").rename(folder / "source.model")
    (folder / "held").rename(folder / "target.model")


def test_tokenizers_of_one_size_that_are_swapped_or_foreign_are_named(tmp_path):
    for name, pairs in ("other", 5), ("run", 120):
        train(number_run(tmp_path, name, pairs=pairs, vocab_size=8, max_steps=1), quiet=True)
    folder = tmp_path / "run"
    save_model(load_model(folder), folder, dtype=torch.float16)
    swap_tokenizers(folder)
    with pytest.raises(ValueError, match=r"source.model: has been swapped with target.model"):
        Translator.load(folder)
    swap_tokenizers(folder)
    shutil.copy(tmp_path / "other" / "target.model", folder)
    with pytest.raises(ValueError, match=r"target.model: is not the tokenizer"):
        Translator.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 4}, "config.json: has format version 4.*upgrade"),
        ({"version": None}, "config.json: has no valid format_version"),
        ({"hidden_size": 10**6}, r"model.safetensors: .* but config.json calls for \[1000000"),
        ({"hidden_size": 10**18}, "model.safetensors: .* calls for"),
        ({"encoder_layers": 10**9}, "model.safetensors: has too few tensors"),
        ({"conv_layers": 2}, "model.safetensors: encoder.convs.2"),
        ({"hidden_size": "24"}, "config.json.*hidden_size"),
        ({"colour": "red"}, "config.json.*colour"),
    ],
)
def test_a_config_that_does_not_fit_is_refused_before_any_allocation(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=message):
        load_model(folder)


def test_a_tokenizer_of_another_model_is_refused(folder):
    edit_config(folder, source_vocab_size=5000)
    with pytest.raises(
        ValueError, match=r"source.model: has \d+ tokens, but config.json says 5000"
    ):
        Translator.load(folder)


def test_a_shortlist_with_an_id_out_of_range_is_refused(folder):
    tensors = {name: x.clone() for name, x in load_file(folder / "shortlist.safetensors").items()}
    tensors["translations"][7, 0] = 10**6
    save_file(tensors, folder / "shortlist.safetensors")
    with pytest.raises(ValueError, match=r"shortlist.safetensors.*1000000"):
        Translator.load(folder, shortlist=True)


def test_a_pickle_is_never_opened(folder):
    torch.save(load_model(folder).state_dict(), folder / "model.safetensors")
    with pytest.raises(ValueError, match="not a safetensors file"):
        load_model(folder)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("changes", [{}, {"tie_embeddings": True, "decoder_layers": 3}])
def test_the_shapes_without_torch_are_the_models(preset, changes):
    model = random_model(preset, **changes)
    assert weight_shapes(model.config) == {n: [*x.shape] for n, x in model.weights().items()}


def test_a_folder_may_hold_a_whole_state_dict(tmp_path):
    save_model(model := random_model(), tmp_path)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    torch.testing.assert_close(load_model(tmp_path).state_dict(), model.state_dict())


def store_weights_as(folder, dtype):
    path = folder / "model.safetensors"
    save_file({name: x.to(dtype, copy=True) for name, x in load_file(path).items()}, path)


@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.uint8, torch.bool])
@pytest.mark.parametrize("load", [load_model, Translator.load])
def test_weights_stored_as_integers_are_refused(folder, dtype, load):
    store_weights_as(folder, dtype)
    with pytest.raises(ValueError, match=r"model.safetensors: .* not as floating-point"):
        load(folder)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_weights_of_any_floating_point_type_load(folder, dtype):
    store_weights_as(folder, dtype)
    assert Translator.load(folder).translate(["three five one"]) == ["drei fünf eins"]


@pytest.mark.parametrize("value", [70_000, -1e9])
def test_a_weight_that_float16_cannot_hold_leaves_the_folder_intact(folder, value):
    before, model = {path: path.read_bytes() for path in folder.iterdir()}, load_model(folder)
    model.decoder.readout.bias.data[3] = value
    with pytest.raises(ValueError, match=r"decoder.readout.bias has a value beyond 65504"):
        save_model(model, folder, dtype=torch.float16)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("name", ["model.safetensors", "source.model", "checkpoint", "opennmt"])
def test_a_pointer_of_git_lfs_is_named(folder, name):
    (folder / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    readers = {"checkpoint": Checkpoint.read, "opennmt": lambda x: convert(x, folder / "new")}
    with pytest.raises(ValueError, match=f"{name}: .*git lfs pull"):
        readers.get(name, lambda _: Translator.load(folder))(folder / name)


def test_pickles_of_the_first_release():
    """They lack attributes that came later, and name `ModelConfig` by another module."""
    stored = torch.load(FIXTURES / "pickles-v1.pt", weights_only=False)
    assert stored.keys() == {"encoder", "convs", "model"}
    for layer, inputs, expected in stored.values():
        output = layer(*inputs)
        torch.testing.assert_close(output[0] if isinstance(output, tuple) else output, expected)
