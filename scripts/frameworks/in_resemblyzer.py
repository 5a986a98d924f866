"""Resemblyzer's trained speaker encoder on real speech: how right and how fast it is, frozen."""

from importlib import metadata
from pathlib import Path

import common
import librosa
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cover_fast import freeze

SPEECH = Path("/usr/share/pocketsphinx/test/data")
RATE, FRAMES = 16_000, 160


class SpeakerEncoder(nn.Module):
    """Resemblyzer's network. Its own class cannot be imported without a compiled voice detector."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(40, 256, 3, batch_first=True)
        self.linear = nn.Linear(256, 256)
        file = metadata.distribution("resemblyzer").locate_file("resemblyzer/pretrained.pt")
        weights = torch.load(str(file), map_location="cpu")["model_state"]
        self.load_state_dict({name: weights[name] for name in self.state_dict()})

    def forward(self, windows: Tensor) -> Tensor:
        _, (h, _) = self.lstm(windows)
        return F.normalize(self.linear(h[-1]).relu())


def speech_windows() -> Tensor:
    """[windows, FRAMES, 40] of power in mel bands, with half of each window in the next."""
    recordings = [librosa.load(file, sr=RATE)[0] for file in sorted(SPEECH.rglob("*.wav"))]
    recordings += [np.fromfile(file, "<i2") / 2**15 for file in sorted(SPEECH.rglob("*.raw"))]
    windows = []
    for sound in recordings:
        bands = librosa.feature.melspectrogram(
            y=sound, sr=RATE, n_fft=400, hop_length=160, n_mels=40
        )
        frames = torch.from_numpy(bands).float().T
        windows += [frames[i : i + FRAMES] for i in range(0, len(frames) - FRAMES + 1, FRAMES // 2)]
    return torch.stack(windows)


if __name__ == "__main__":
    if not SPEECH.exists():
        raise SystemExit("there is no speech to test on: apt install pocketsphinx-testdata")
    encoder, windows = SpeakerEncoder().eval(), speech_windows()
    for precision in common.PRECISIONS:
        with torch.no_grad():
            cosines = (freeze(encoder, precision=precision)(windows) * encoder(windows)).sum(1)
        mean, least = float(cosines.mean()), float(cosines.min())
        print(f"Resemblyzer in {precision}: cosine {mean:.5f} on average, and {least:.5f} at least")
        assert mean >= 0.999
        assert least >= 0.998
    common.race(f"Resemblyzer, {len(windows)} windows", encoder, lambda m: m(windows), 11)
    common.race("Resemblyzer, one window", encoder, lambda m: m(windows[:1]), 31)
