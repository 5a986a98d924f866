"""Other ways to decode the workload. Each takes (model, sources, folder) and returns a search.

The first four run `model` itself inside the stock search. Marian and CTranslate2 cannot, so they
get random models of their own with the same vocabularies. A search returns each sentence's length.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from stock import Stock, beam_search
from torch import Tensor

from cover_fast import Seq2Seq
from cover_fast.experiments.paper import BEAM_SIZE, SOURCE_LENGTH, TARGET_LENGTH

Sources = list[list[int]]
Search = Callable[[], list[int]]


def _need(module: str) -> Any:
    return pytest.importorskip(module, reason=f'{module} is not installed: pip install ".[peers]"')


def _search(encode: Any, step: Any, sources: Sources) -> Search:
    source = torch.tensor(sources)
    return lambda: list(map(len, beam_search(encode, step, source, BEAM_SIZE, TARGET_LENGTH)[0]))


def _quantized(module: torch.nn.Module) -> Any:
    return torch.ao.quantization.quantize_dynamic(module, dtype=torch.qint8)


def _noise(*shape: int) -> np.ndarray:
    return (torch.randn(shape) * 0.02).numpy()


def compiled(model: Seq2Seq, sources: Sources, _: Path) -> Search:
    torch.compiler.reset()
    stock = Stock(model)
    return _search(stock.encoder, torch.compile(stock.decoder, dynamic=False), sources)


def dynamic_int8(model: Seq2Seq, sources: Sources, _: Path) -> Search:
    stock = _quantized(Stock(model))
    return _search(stock.encoder, stock.decoder, sources)


def onnx_runtime(model: Seq2Seq, sources: Sources, folder: Path, int8: bool = False) -> Search:
    """The decoder's step. The encoder stays in PyTorch, in the same precision."""
    runtime, _, stock = _need("onnxruntime"), _need("onnxscript"), Stock(model)
    names, path = ["tokens", "h", "c", "keys", "values", "mask"], folder / f"{len(sources)}.onnx"
    if not path.exists():
        with torch.no_grad():
            h, c, *memory = stock.encoder(torch.tensor(sources))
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

    return _search(_quantized(stock.encoder) if int8 else stock.encoder, step, sources)


def marian(model: Seq2Seq, sources: Sources, folder: Path) -> Search:
    """Its LSTM `s2s` model of 181M parameters in `packed8`. A worker has one thread, and takes
    whole sentences."""
    pymarian, config, h = _need("pymarian"), model.config, model.config.hidden_size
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

    workers = min(torch.get_num_threads(), len(sources))
    translator = pymarian.Translator(
        f"--models {folder}/marian.npz --vocabs {folder}/0.yml {folder}/1.yml --ignore-model-config"
        f" --type s2s --enc-cell lstm --dec-cell lstm --dim-emb {h} --dim-rnn {h}"
        f" --dim-vocabs {sizes[0]} {sizes[1]} --beam-size {BEAM_SIZE} --cpu-threads {workers}"
        f" --max-length-factor {(TARGET_LENGTH - 0.5) / SOURCE_LENGTH} --quiet --workspace 512"
        f" --mini-batch {len(sources) // workers} --maxi-batch 1 --optimize --gemm-type packed8"
    )
    lines = [" ".join(f"w{i}" for i in source[:-1]) for source in sources]
    return lambda: [len(line.split()) for line in translator.translate(lines)]


def ctranslate2(model: Seq2Seq, sources: Sources, folder: Path) -> Search:
    """It runs no RNN, so this is another model: a Transformer-base, in int8."""
    library, config, width, inner = _need("ctranslate2"), model.config, 512, 2048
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
    words = [
        "<pad>",
        "<unk>",
        "<s>",
        "</s>",
        *(f"w{i}" for i in range(4, config.source_vocab_size)),
    ]
    spec.register_source_vocabulary(words)
    spec.register_target_vocabulary(words[: config.target_vocab_size])
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(folder))

    translator = library.Translator(str(folder), intra_threads=torch.get_num_threads())
    batch = [[words[i] for i in source] for source in sources]
    lengths = {"min_decoding_length": TARGET_LENGTH, "max_decoding_length": TARGET_LENGTH}
    return lambda: [
        len(result.hypotheses[0])
        for result in translator.translate_batch(batch, beam_size=BEAM_SIZE, **lengths)
    ]
