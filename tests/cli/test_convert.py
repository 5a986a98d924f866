"""`cover-fast convert`, and the other commands on what it writes."""

import argparse
import io
import json
from pathlib import Path

import pytest
import sentencepiece
import torch
from toy import FIXTURES, OPENNMT, contents, write_tsv

from cover_fast import Translator, store

PAIRS = [("one two", "eins zwei"), ("three 1\u00a0000", "drei tausend"), ("five", "fünf")] * 5


def record(name):
    return json.loads((OPENNMT / f"{name}.json").read_bytes())


def write(name, lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def translate(run, lines, *flags, model="model"):
    write("input", lines)
    result = run("translate", "--model", model, "input", *flags)
    assert result.status == 0, result.err
    return result.out.split("\n")[:-1]


def subwords(name, words):
    """Writes a sentencepiece model, and returns its pieces."""
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(words),
        model_writer=(proto := io.BytesIO()),
        vocab_size=15,
        model_type="bpe",
        minloglevel=2,
    )
    Path(name).write_bytes(proto.getvalue())
    model = sentencepiece.SentencePieceProcessor(model_file=name)
    return model, model.id_to_piece(list(range(3, 15)))


@pytest.mark.parametrize("name", ["default", "v1"])
def test_the_default_output_is_that_of_opennmt(run, name):
    Path("model").mkdir()
    result = run("convert", OPENNMT / f"{name}.pt", "--output", "model")
    assert (result.status, result.out) == (0, "")
    theirs = record(name)
    assert translate(run, theirs["sources"]) == [found[0][0] for found in theirs["beam"]]


def test_a_folder_that_was_converted_earlier_still_gives_that_output(run):
    theirs, folder = record("v2"), FIXTURES / "model-v2-converted"
    assert translate(run, theirs["sources"], model=folder) == [x[0][0] for x in theirs["beam"]]


def test_unknown_words_are_copied_on_request(run):
    run("convert", OPENNMT / "v2.pt", "--output", "model")
    lines = ["\u2581a three Okonkwo", ""]
    assert translate(run, lines) == ["\u2581b drei <unk>", ""]
    assert translate(run, lines, "--replace-unknown") == ["\u2581b drei Okonkwo", ""]


def test_a_token_with_a_space_in_it_is_aligned_as_a_whole(run):
    run("convert", OPENNMT / "dot.pt", "--output", "model")
    [[found]] = Translator.load("model").search(["1\u00a0000 three"], return_attention=True)
    words = {0: [0, 1], 1: [2]}  # of `str.split`, for each source token
    attended = found.attention[: len(found.tokens)].argmax(1).tolist()
    assert {i for i, _ in found.alignment} == {i for token in attended for i in words[token]}


def test_text_as_people_save_it_gives_the_same_output(run):
    run("convert", OPENNMT / "default.pt", "--output", "model")
    clean = translate(run, ["one two five"])
    assert translate(run, ["\ufeffone  two\u00a0five \r", "one\ttwo five"]) == clean * 2


def test_sentencepiece_models_split_the_input_and_join_the_output(run):
    with torch.serialization.safe_globals([argparse.Namespace]):
        stored = torch.load(OPENNMT / "default.pt", weights_only=True)
    source, stored["vocab"]["src"][4:] = subwords("en.model", ["one two", "one tone"])
    target, stored["vocab"]["tgt"][4:16] = subwords("de.model", ["eins zwei", "ein sein"])
    stored["opt"]._all_transform = {"sentencepiece"}
    torch.save(stored, "model.pt")

    assert "--source-subwords" in run("convert", "model.pt", "--output", "plain").err
    flags = "--source-subwords", "en.model", "--target-subwords", "de.model"
    assert "warning" not in run("convert", "model.pt", "--output", "model", *flags).err
    lines = ["one two", "tone", "to one"]
    split = [" ".join(source.encode(line, out_type=str)) for line in lines]
    joined = [target.decode_pieces(x.split(" ")) for x in translate(run, split, model="plain")]
    assert translate(run, lines) == joined

    Path("empty").touch()
    for file, cause in {
        "de.model": "not the",
        "model.pt": "truncated",
        "empty": "truncated",
    }.items():
        result = run("convert", "model.pt", "--output", "new", "--source-subwords", file)
        assert result.fails_with(file, cause)
        assert not Path("new").exists()


def test_the_other_commands_work_on_it(run):
    run("convert", OPENNMT / "default.pt", "--output", "model")
    corpus, sources = write_tsv(Path("pairs.tsv"), PAIRS), ["one two", "three"]
    assert run("shortlist", "--model", "model", "--train", corpus).status == 0
    assert translate(run, sources, "--shortlist") == translate(run, sources)
    assert all(translate(run, sources, "--fast"))

    write("source", ["three", "three", ""]), write("target", ["drei", "eins", "drei"])
    scores = run("score", "--model", "model", "source", "target").out
    right, wrong, _ = map(float, scores.split())
    assert right > wrong

    assert run("plot", "one two", "--model", "model", "--output", "a.svg").status == 0
    assert Path("a.svg").stat().st_size


def test_a_fine_tuned_model_keeps_its_vocabularies_and_its_search(run):
    run("convert", OPENNMT / "mlp.pt", "--output", "model")
    corpus = write_tsv(Path("pairs.tsv"), [("one", "drei"), ("three", "eins")] * 8)
    flags = "--max-steps", 30, "--warmup-steps", 1, "--learning-rate", 0.05, "--average-steps", 0
    files = "--train", corpus, "--valid", corpus, "--output", "tuned"
    assert run("train", "--init-from", "model", *files, *flags).status == 0
    assert translate(run, ["one", "three"], model="tuned") == ["drei", "eins"]
    assert store.load_settings("tuned") == store.load_settings("model")


def test_an_output_that_holds_anything_is_left_alone(run):
    Path("model").mkdir()
    Path("model/notes.txt").write_text("mine")
    before = contents(Path())
    for output in ("model", "model/notes.txt"):
        result = run("convert", OPENNMT / "default.pt", "--output", output)
        assert result.fails_with(output, "not an empty folder")
    assert run("convert", "absent.pt", "--output", "new").fails_with("absent.pt", "No such file")
    assert contents(Path()) == before
    assert not Path("new").exists()


@pytest.mark.parametrize(("damage", "cause"), [("{", "not valid JSON"), ("[]", "not a vocabulary")])
def test_a_damaged_vocabulary_is_named(run, damage, cause):
    run("convert", OPENNMT / "mlp.pt", "--output", "model")
    (source := Path("model/source.json")).write_text(damage)
    write("input", ["one"])
    assert run("translate", "--model", "model", "input").fails_with(source, cause)
