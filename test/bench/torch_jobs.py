"""The whole jobs of torch_bench.py. Each gives its step, once that has been seen to be right."""

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional

LAYERS, WIDTH, HEADS = 4, 256, 8
SEQUENCES, TOKENS = 4, 32  # for each rank in a training step
CONTEXT = 128  # tokens in the cache while decoding


def ddp_step(group):
    """A transformer of 3.2 million parameters, with SGD."""
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True)
    alone = nn.TransformerEncoder(layer, LAYERS)
    inputs, targets = torch.randn(2, group.size(), SEQUENCES, TOKENS, WIDTH)
    loss = functional.mse_loss(alone(inputs.flatten(0, 1)), targets.flatten(0, 1))
    expected = torch.autograd.grad(loss, list(alone.parameters()))
    model = nn.parallel.DistributedDataParallel(alone, process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step():
        optimizer.zero_grad()
        functional.mse_loss(model(inputs[group.rank()]), targets[group.rank()]).backward()
        optimizer.step()

    step()
    torch.testing.assert_close(tuple(it.grad for it in model.parameters()), expected)
    return step


def decoder(rank, ranks, add_up):
    """This rank's share of the heads and the hidden units. Each layer makes two sums."""
    torch.manual_seed(0)

    def share(*shape):
        return (torch.randn(shape) / WIDTH**0.5).chunk(ranks)[rank].clone()

    head = WIDTH // HEADS
    layers = [
        (
            share(HEADS, 3, head, WIDTH).flatten(0, 2),
            share(HEADS, 2, CONTEXT, head),
            share(WIDTH, WIDTH),
            share(4 * WIDTH, WIDTH),
            share(4 * WIDTH, WIDTH),
        )
        for _ in range(LAYERS)
    ]
    embedding = torch.randn(WIDTH)

    @torch.inference_mode()
    def token():
        state = embedding
        for projection, cache, merging, up, down in layers:
            projected = (projection @ functional.rms_norm(state, (WIDTH,))).view(-1, 3, head)
            cache[:, :, -1] = projected[:, 1:]
            seen = functional.scaled_dot_product_attention(projected[:, :1], *cache.unbind(1))
            state = state + add_up(seen.flatten() @ merging)
            hidden = functional.gelu(up @ functional.rms_norm(state, (WIDTH,)))
            state = state + add_up(hidden @ down)
        return state

    return token


def decode_token(group):
    def add_up(partial):
        dist.all_reduce(partial, group=group)
        return partial

    token = decoder(group.rank(), group.size(), add_up)
    torch.testing.assert_close(token(), decoder(0, 1, lambda whole: whole)(), rtol=0, atol=1e-4)
    return token


JOBS = {"ddp_step": ddp_step, "decode_token": decode_token}
