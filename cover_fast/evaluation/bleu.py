"""sacreBLEU's metric, with the tokenizer that suits the references."""

import re
from collections.abc import Sequence

from sacrebleu.metrics.bleu import BLEU

_HAN = re.compile(r"[\u3400-\u9fff\uf900-\ufaff]")
# Kana, and the other scripts without spaces: Thai, Lao, Tibetan, Burmese and Khmer.
_UNSPACED = re.compile(r"[\u3040-\u30ff\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]")


def tokenizer_for(references: Sequence[str]) -> str:
    """sacreBLEU's default cuts at spaces, and would see a Chinese sentence as one word."""
    text = " ".join(references)
    han, others = len(_HAN.findall(text)), len(_UNSPACED.findall(text))
    if 2 * (han + others) <= len(text.split()):
        return BLEU.TOKENIZER_DEFAULT
    return "zh" if han > 10 * others else "char"


def bleu_against(references: Sequence[Sequence[str]], tokenize: str) -> BLEU:
    if tokenize not in BLEU.TOKENIZERS:
        raise ValueError(f"tokenize must be one of {', '.join(BLEU.TOKENIZERS)}, got {tokenize!r}")
    try:
        return BLEU(references=references, tokenize=tokenize, force=True)
    except (ImportError, RuntimeError) as error:  # some need further packages
        raise ValueError(f"the tokenizer {tokenize}: {' '.join(str(error).split())}") from None
