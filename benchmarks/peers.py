"""Other ways to decode the workload.

Each takes (model, batch size, folder), and yields a search for each setting that is worth a try. A
search returns each sentence's length. The first three run `model` itself inside the stock search.
Marian and CTranslate2 cannot, so they get random models of their own with the same vocabularies,
and the same shortlist in their own formats.
"""

import json
import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from stock import Stock, beam_search
from torch import Tensor
from workload import Search, Sources

from cover_fast import ModelConfig, Seq2Seq
from cover_fast.experiments import paper
from cover_fast.experiments.paper import BEAM_SIZE, SOURCE_LENGTH, TARGET_LENGTH
from cover_fast.experiments.timing import seconds


def fastest(searches: Iterable[Search], config: ModelConfig, batch: int) -> Search:
    """They are tried on other sentences than the race's."""
    sources = [[*reversed(ids[:-1]), ids[-1]] for ids in paper.random_sources(config, 3 * batch)]
    best = math.inf, None
    for search in searches:
        times = [seconds(partial(search, sources[i::3])) for i in range(3 if batch == 1 else 2)]
        best = min(best, (min(times), search), key=lambda pair: pair[0])
    return best[1]


def _need(module: str) -> Any:
    return pytest.importorskip(module, reason=f'{module} is not installed: pip install ".[peers]"')


def _search(encode: Any, step: Any) -> Search:
    return lambda sources: list(
        map(len, beam_search(encode, step, torch.tensor(sources), BEAM_SIZE, TARGET_LENGTH)[0])
    )


def _batch_sizes(batch: int, workers: int, listed: bool) -> list[int]:
    """A batch shares one shortlist, the union of its sentences', so smaller ones may be faster."""
    share = max(batch // workers, 1)
    return sorted({share, min(share, 8), min(share, 4)}) if listed else [share]


def _quantized(module: torch.nn.Module) -> Any:
    return torch.ao.quantization.quantize_dynamic(module, dtype=torch.qint8)


def _noise(*shape: int) -> np.ndarray:
    return (torch.randn(shape) * 0.02).numpy()


def compiled(model: Seq2Seq, _batch: int, _folder: Path) -> Iterator[Search]:
    torch.compiler.reset()
    stock = Stock(model)
    yield _search(stock.encoder, torch.compile(stock.decoder, dynamic=False))


def dynamic_int8(model: Seq2Seq, _batch: int, _folder: Path) -> Iterator[Search]:
    stock = _quantized(Stock(model))
    yield _search(stock.encoder, stock.decoder)


def onnx_runtime(model: Seq2Seq, batch: int, folder: Path, int8: bool = False) -> Iterator[Search]:
    """The decoder's step. The encoder stays in PyTorch, in the same precision."""
    runtime, _, stock = _need("onnxruntime"), _need("onnxscript"), Stock(model)
    names, path = ["tokens", "h", "c", "keys", "values", "mask"], folder / f"{batch}.onnx"
    if not path.exists():
        with torch.no_grad():
            h, c, *memory = stock.encoder(torch.tensor(paper.random_sources(model.config, batch)))
        h, c = (x.repeat_interleave(BEAM_SIZE, dim=1) for x in (h, c))
        example = torch.zeros(h.size(1), dtype=torch.int64), h, c, *memory
        torch.onnx.export(stock.decoder, example, path, input_names=names, verbose=False)
    if int8:
        import onnx
        from onnxruntime.quantization import quantize_dynamic

        graph, path = onnx.load(path), path.with_suffix(".int8.onnx")
        del graph.graph.value_info[:]  # stale once the quantiser has transposed the weights
        quantize_dynamic(graph, path, op_types_to_quantize=["MatMul"])

    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise take the cores from torch's, between steps.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def step(*inputs: Tensor) -> list[Tensor]:
        feed = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
        return list(map(torch.from_numpy, session.run(None, feed)))

    yield _search(_quantized(stock.encoder) if int8 else stock.encoder, step)


def _save_marian(config: ModelConfig, folder: Path) -> None:
    h = config.hidden_size
    sizes = config.source_vocab_size, config.target_vocab_size
    shapes = {
        "encoder_Wemb": (sizes[0], h),
        "decoder_Wemb": (sizes[1], h),
        "decoder_U_att": (2 * h, 1),
        "decoder_W_comb_att": (h, 2 * h),
        "decoder_Wc_att": (2 * h, 2 * h),
        "decoder_b_att": (1, 2 * h),
        "decoder_ff_state_W": (2 * h, h),
        "decoder_ff_state_b": (1, h),
        "decoder_ff_logit_l2_Wt": (sizes[1], h),
        "decoder_ff_logit_l2_b": (1, sizes[1]),
    }
    cells = {"encoder_bi": h, "encoder_bi_r": h, "decoder_cell1": h, "decoder_cell2": 2 * h}
    for cell, depth in cells.items():
        shapes |= {f"{cell}_W": (depth, 4 * h), f"{cell}_U": (h, 4 * h), f"{cell}_b": (1, 4 * h)}
    for i, depth in enumerate([h, h, 2 * h]):
        shapes |= {f"decoder_ff_logit_l1_W{i}": (depth, h), f"decoder_ff_logit_l1_b{i}": (1, h)}
    weights: dict[str, Any] = {name: _noise(*shape) for name, shape in shapes.items()}
    weights["decoder_ff_logit_l2_b"][0, 0] = -100  # its end token
    np.savez(folder / "marian.npz", **weights)
    for side, size in enumerate(sizes):
        words = ["</s>", "<unk>", *(f"w{i}" for i in range(2, size))]
        (folder / f"{side}.yml").write_text(json.dumps({word: i for i, word in enumerate(words)}))
    with (folder / "lexicon.txt").open("w") as file:
        for source, row in enumerate(paper.random_shortlist(config).translations.tolist()):
            file.writelines(f"w{i} w{source} 0.01\n" for i in row if min(source, i) > 1)


def marian(model: Seq2Seq, batch: int, folder: Path, listed: bool = False) -> Iterator[Search]:
    """Its LSTM `s2s` model of 181M parameters in `packed8`. A worker has one thread, and takes
    whole sentences."""
    pymarian, config, h = _need("pymarian"), model.config, model.config.hidden_size
    if not (folder / "marian.npz").exists():
        _save_marian(config, folder)
    workers, shortlist = min(torch.get_num_threads(), batch), paper.random_shortlist(config)
    flags = (
        f"--models {folder}/marian.npz --vocabs {folder}/0.yml {folder}/1.yml --ignore-model-config"
        f" --type s2s --enc-cell lstm --dec-cell lstm --dim-emb {h} --dim-rnn {h} --dim-vocabs"
        f" {config.source_vocab_size} {config.target_vocab_size} --beam-size {BEAM_SIZE}"
        f" --max-length-factor {(TARGET_LENGTH - 0.5) / SOURCE_LENGTH} --quiet --workspace 512"
        f" --cpu-threads {workers} --maxi-batch 1 --optimize --gemm-type packed8"
    )
    if listed:
        first, best = len(shortlist.frequent), shortlist.translations.size(1)
        flags += f" --shortlist {folder}/lexicon.txt {first} {best}"

    def search(translator: Any, sources: Sources) -> list[int]:
        lines = [" ".join(f"w{i}" for i in source[:-1]) for source in sources]
        return [len(line.split()) for line in translator.translate(lines)]

    for size in _batch_sizes(batch, workers, listed):
        yield partial(search, pymarian.Translator(f"{flags} --mini-batch {size}"))


def _save_transformer(library: Any, config: ModelConfig, words: list[str], folder: Path) -> None:
    width, inner = 512, 2048
    spec = library.specs.TransformerSpec.from_config(num_layers=6, num_heads=8)

    def linear(layer: Any, outputs: int, depth: int = width) -> None:
        layer.weight, layer.bias = _noise(outputs, depth), _noise(outputs)

    def normalise(block: Any) -> None:
        block.layer_norm.gamma, block.layer_norm.beta = 1 + _noise(width), _noise(width)

    def attention(block: Any, *multiples: int) -> None:
        normalise(block)
        for layer, multiple in zip(block.linear, multiples, strict=True):
            linear(layer, multiple * width)

    spec.encoder.embeddings[0].weight = _noise(config.source_vocab_size, width)
    spec.decoder.embeddings.weight = _noise(config.target_vocab_size, width)
    linear(spec.decoder.projection, config.target_vocab_size)
    for stack in spec.encoder, spec.decoder:
        normalise(stack)
        for layer in stack.layer:
            attention(layer.self_attention, 3, 1)
            if stack is spec.decoder:
                attention(layer.attention, 1, 2, 1)
            normalise(layer.ffn)
            linear(layer.ffn.linear_0, inner)
            linear(layer.ffn.linear_1, width, inner)
    spec.register_source_vocabulary(words)
    spec.register_target_vocabulary(words[: config.target_vocab_size])
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(folder))
    shortlist = paper.random_shortlist(config)
    rows = zip(["", *words], [shortlist.frequent, *shortlist.translations], strict=True)
    lines = (f"{key}\t{' '.join(words[i] for i in ids.tolist())}\n" for key, ids in rows)
    (folder / "vmap.txt").write_text("".join(lines))


def ctranslate2(model: Seq2Seq, batch: int, folder: Path, listed: bool = False) -> Iterator[Search]:
    """It runs no RNN, so this is another model: a Transformer-base, in int8."""
    library, config, threads = _need("ctranslate2"), model.config, torch.get_num_threads()
    words = ["<pad>", "<unk>", "<s>", "</s>"]
    words += [f"w{i}" for i in range(len(words), config.source_vocab_size)]
    if not (folder / "vmap.txt").exists():
        _save_transformer(library, config, words, folder)

    def search(translator: Any, size: int, sources: Sources) -> list[int]:
        results = translator.translate_batch(
            [[words[i] for i in source] for source in sources],
            beam_size=BEAM_SIZE,
            min_decoding_length=TARGET_LENGTH,
            max_decoding_length=TARGET_LENGTH,
            max_batch_size=size,
            use_vmap=listed,
        )
        return [len(result.hypotheses[0]) for result in results]

    # All the threads on one batch, or each on a batch of its own.
    for workers, each in {(1, threads), (min(threads, batch), 1)}:
        translator = library.Translator(str(folder), inter_threads=workers, intra_threads=each)
        for size in _batch_sizes(batch, workers, listed):
            yield partial(search, translator, size)
