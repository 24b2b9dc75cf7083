"""A job as a user writes it: it knows Tagwire only by name, and ends without cleaning up."""

import os
import socket
import sys

import torch
import torch.distributed as dist

dist.init_process_group("tagwire")
if "--fail-once" in sys.argv and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
    sys.exit("the first attempt fails")
dist.all_gather_object(hosts := [None] * dist.get_world_size(), socket.gethostname())
future = dist.all_reduce(torch.full((1 << 18,), dist.get_rank() + 1.0), async_op=True).get_future()
sums = future.wait()[0].unique().tolist()
sys.stdout.write(f"rank {dist.get_rank()} has {sums} from {len(set(hosts))} hosts\n")
