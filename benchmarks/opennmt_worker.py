"""Makes OpenNMT-py's default model in the working directory, and then translates with it.

It runs in OpenNMT-py's own environment, whose pins differ from ours. Each line of input is a JSON
request, [program, sentences], and each line of output the translations.
"""

import json
import logging
import os
import sys
from contextlib import redirect_stdout, suppress
from types import SimpleNamespace

import torch
from onmt.bin import train, translate
from onmt.inference_engine import InferenceEnginePY

os.environ["TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"] = "1"  # it loads only what it has just written
CHECKPOINT = "model_step_1.pt"


def make_model():
    """With its first random weights: one step of training, at a rate of 0."""
    data = "-config data.yaml -src_vocab vocabulary -tgt_vocab vocabulary -bucket_size 8"
    flags = "-save_model model -train_steps 1 -learning_rate 0 -seed 1 -num_workers 0"
    train.train(train._get_parser().parse_args(f"{data} {flags}".split()))


def opennmt():
    options = translate._get_parser().parse_args(["-model", CHECKPOINT, "-src", "source"])
    options._all_transform = set()
    engine = InferenceEnginePY(options)
    return lambda sentences: [best[0] for best in engine.infer_list(sentences)[1]]


def runner():
    """onmt-runner reads only the layout of 1.x, so it gets the same weights in that."""
    from onmt_runner import Translator

    stored = torch.load(CHECKPOINT)
    stored["generator"] = {f"0.{name}": x for name, x in stored["generator"].items()}
    for side in ("src", "tgt"):
        tokens = stored["vocab"][side]
        vocab = SimpleNamespace(itos=tokens, stoi={token: i for i, token in enumerate(tokens)})
        field = SimpleNamespace(vocab=vocab, pad_token="<blank>")
        stored["vocab"][side] = SimpleNamespace(fields=[(side, field)])
    translator = Translator(stored)
    return lambda sentences: translator.translate_many(
        sentences, beam_size=5, max_length=int(1.25 * len(sentences[0].split()) + 5)
    )


def main():
    logging.disable()
    torch.set_num_threads(int(sys.argv[1]))
    answers = sys.stdout
    with redirect_stdout(sys.stderr):
        make_model()
        programs = {"OpenNMT-py": opennmt()}
        with suppress(ImportError):
            programs["onmt-runner"] = runner()
        print(json.dumps(list(programs)), file=answers, flush=True)
        for line in sys.stdin:
            program, sentences = json.loads(line)
            print(json.dumps(programs[program](sentences)), file=answers, flush=True)


if __name__ == "__main__":
    main()
