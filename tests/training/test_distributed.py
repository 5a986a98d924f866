"""Two processes under torchrun, over gloo on the loopback interface."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from toy import flags_of, number_run, weights_of

from cover_fast import train


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.slow
def test_two_ranks_with_unequal_batches_update_as_one_process_does(tmp_path):
    # An epoch is an odd number of batches, so at its end one rank has none.
    together = number_run(tmp_path, pairs=100, max_steps=14)
    alone = replace(together, output=tmp_path / "alone", accumulate=2)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    torchrun += ["--local-addr", "127.0.0.1", "-m", "cover_fast", "train", *flags_of(together)]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(torchrun, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("finished at step 14") == 1

    train(alone, quiet=True)
    torch.testing.assert_close(weights_of(together), weights_of(alone), rtol=1e-3, atol=1e-4)
