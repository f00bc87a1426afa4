import subprocess

from with_torch import ENVIRONMENT, NEEDS_TORCH, PYTHON

pytestmark = NEEDS_TORCH

# PyTorch's fake backend stands for NCCL: it is not Gloo.
GROUP_OF_A_TAGGED_SEND = """
import sys, torch, torch.distributed as dist
import torch.testing._internal.distributed.fake_pg
from parity.record.calls import calls_of

dist.init_process_group(sys.argv[1], store=dist.HashStore(), rank=0, world_size=1)
send = {"tensors": [torch.ones(2)], "process_group": dist.group.WORLD.boxed(), "dst": 0, "tag": 7}
print(next(calls_of("send", send)).group)
"""


def group_on(backend):
    command = [PYTHON, "-c", GROUP_OF_A_TAGGED_SEND, backend]
    return subprocess.check_output(command, env=ENVIRONMENT, text=True).splitlines()[-1]


def test_only_gloo_pairs_transfers_by_their_tags():
    assert group_on("gloo") == group_on("fake") + " (tag 7)"
