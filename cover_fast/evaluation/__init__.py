"""Scores, significance and attention maps."""

# Each metric's key, and its name in a table.
METRICS = {"bleu": "BLEU", "chrf": "chrF", "accuracy": "Accuracy", "wer": "WER", "cer": "CER"}
DEFAULT_METRICS = "bleu", "chrf"
