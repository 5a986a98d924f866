"""One update: gradients over some batches, clipping, AdamW and the moving average."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn

from cover_fast.model.seq2seq import Seq2Seq
from cover_fast.training.config import TrainingConfig
from cover_fast.training.distributed import World
from cover_fast.training.precision import Precision

# Of the rate for a new model. On the dev sets, most of the gain came from the encoder, and most of
# the forgetting from the decoder.
_FINE_TUNING_SHARES = {"encoder": 0.9, "decoder": 0.06}


class Share(NamedTuple):
    """A batch, its part of the update's target tokens, and the seed of its dropout."""

    source: Tensor
    target: Tensor
    weight: float
    seed: int


def schedule(step: int, warmup: int, total: int) -> float:
    """The rate over its peak: up in a line, level, and down to zero over the second half."""
    return min((step + 1) / max(warmup, 1), 1, 2 * (total - step) / total)


def _relative_rate(model: Seq2Seq, name: str, parameter: Tensor) -> tuple[float, bool]:
    """Adam's steps should be in proportion to a weight's scale. The flag is for weight decay."""
    if parameter is model.decoder.output_matrix:
        return 1.25, True
    if parameter.dim() == 1:
        return 1.25, False
    if name.endswith("embedding.weight"):
        return 10, False
    return 0.2 if ".convs." in name else 1, True


class _Loss(nn.Module):
    """DistributedDataParallel follows `forward` alone."""

    def __init__(self, model: Seq2Seq, label_smoothing: float) -> None:
        super().__init__()
        self.model, self.label_smoothing = model, label_smoothing

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return self.model.loss(source, target, self.label_smoothing)


class Learner:
    """`model` is trained. `result` is what is validated and stored: its average, or itself."""

    def __init__(self, model: Seq2Seq, config: TrainingConfig, world: World) -> None:
        self.model, self._config, self._world = model.to(world.device).train(), config, world
        self.result = copy.deepcopy(model).requires_grad_(False) if config.average_steps else model
        self.result.encoder.flatten_parameters()
        self._loss: Any = _Loss(model, config.label_smoothing)
        if world.size > 1:
            self._loss = DistributedDataParallel(self._loss, gradient_as_bucket_view=True)

        self.peak_rate = 2e-3 * (256 / model.config.hidden_size) ** 0.5
        if config.learning_rate is not None:
            self.peak_rate = config.learning_rate
        groups: dict[tuple[float, bool], list[Tensor]] = {}
        for name, parameter in model.named_parameters():
            rate, decays = _relative_rate(model, name, parameter)
            if config.init_from is not None and config.learning_rate is None:
                rate *= _FINE_TUNING_SHARES["decoder" if name.startswith("decoder.") else "encoder"]
            groups.setdefault((rate, decays), []).append(parameter)
        self._optimizer = torch.optim.AdamW(
            [
                {"params": group, "relative": rate, "weight_decay": config.weight_decay * decays}
                for (rate, decays), group in groups.items()
            ],
            betas=(0.9, 0.98),
            fused=True,
        )
        scaled = config.precision == "float16"
        self._scaler = torch.GradScaler(world.device.type, init_scale=1024.0, enabled=scaled)
        self._is_seeded = False
        fused_loss = model.decoder.fused_loss(model.encoder.convs.backend) is not None
        self.precision = Precision.on(world.device, config.precision, fused_loss=fused_loss)

    def update(self, shares: Sequence[Share], step: int, rate: float) -> tuple[float, float]:
        """Returns this process's part of the loss, and the gradient's norm.

        If the norm is not finite, nothing has changed.
        """
        loss = sum(self._accumulate(share, share is shares[-1]) for share in shares)
        self._scaler.unscale_(self._optimizer)
        parameters = list(self.model.parameters())
        norm = nn.utils.clip_grad_norm_(
            parameters, self._config.clip_norm or torch.inf, foreach=True
        )
        if norm.isfinite():
            for group in self._optimizer.param_groups:
                group["lr"] = rate * group["relative"]
            self._scaler.step(self._optimizer)
            if self.result is not self.model:
                # The average is short at first, so that it forgets the random start.
                share = max(1 / self._config.average_steps, 10 / (10 + step))
                get_ema_multi_avg_fn(1 - share)(list(self.result.parameters()), parameters, None)
        self._scaler.update()
        self._optimizer.zero_grad()
        return float(loss), float(norm)

    def _accumulate(self, share: Share, last: bool) -> Tensor:
        device, dtype = self._world.device, self.precision.dtype
        self._seed_dropout(share.seed)
        with nullcontext() if last or self._world.size == 1 else self._loss.no_sync():
            with nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype):
                loss = self._loss(share.source, share.target) * share.weight
            self._scaler.scale(loss * self._world.size).backward()  # the processes take a mean
        return loss.detach()

    def _seed_dropout(self, seed: int) -> None:
        """On the CPU for each batch, so that a resumed run is exact.

        On a GPU only for the first: after every seeding, cuDNN builds its dropout state again.
        """
        if self._world.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        elif not self._is_seeded:
            torch.manual_seed(seed + self._world.rank)
            self._is_seeded = True

    def state(self) -> dict[str, Tensor]:
        tensors = {}
        for name, parameter in self.model.named_parameters():
            tensors[f"model/{name}"] = parameter.detach()
            if self.result is not self.model:
                tensors[f"average/{name}"] = self.result.get_parameter(name)
            moments = self._optimizer.state[parameter]
            if not moments:  # as AdamW would make them at its first step
                moments["step"] = parameter.new_zeros(())
                moments["exp_avg"] = torch.zeros_like(parameter)
                moments["exp_avg_sq"] = torch.zeros_like(parameter)
            tensors |= {f"{kind}/{name}": tensor for kind, tensor in moments.items()}
        return tensors

    @property
    def scaling(self) -> dict[str, Any]:
        """The state of float16's loss scaling; empty in other precisions."""
        return self._scaler.state_dict()

    @scaling.setter
    def scaling(self, state: dict[str, Any]) -> None:
        if state:
            self._scaler.load_state_dict(state)
