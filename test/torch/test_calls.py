"""Every call of torch.distributed gives the right values, whatever the tensors' layout."""

import itertools
import threading
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import (
    all_gather_single,
    announce,
    await_announcement,
    needs_recent,
    on_both_routes,
    on_ranks,
    reduce_scatter_single,
    same,
    total,
    until,
    values,
)
from torch.distributed import ReduceOp

RANKS = range(3)
LAYOUTS = (
    torch.clone,
    lambda tensor: tensor.t().contiguous().t(),
    lambda tensor: tensor.repeat_interleave(2, dim=1)[:, ::2],
)


def blocking(call, *arguments, **keywords):
    assert call(*arguments, **keywords) is None


def waiting(call, *arguments, **keywords):
    assert call(*arguments, **keywords, async_op=True).wait()


def polling(call, *arguments, **keywords):
    until(call(*arguments, **keywords, async_op=True).is_completed)


def through_future(call, *arguments, **keywords):
    call(*arguments, **keywords, async_op=True).get_future().wait()


def check_collectives(make, lay, width):
    rank = dist.get_rank()

    def own(rows=6):
        return lay(values(rank, rows, width))

    def blank(rows=6):
        return lay(torch.full((rows, width), -1.0))

    everyones, summed = [values(r, 6, width) for r in RANKS], total(6, width)
    mine = slice(2 * rank, 2 * rank + 2)
    make(dist.all_reduce, out := own())
    same(out, summed)
    make(dist.reduce, out := own(), 1)
    same(out, summed if rank == 1 else everyones[rank])
    make(dist.broadcast, out := own(), 2)
    same(out, everyones[2])
    make(dist.all_gather, outs := [blank() for _ in RANKS], own())
    same(outs, everyones)
    make(all_gather_single, out := blank(18), own())
    same(out, torch.cat(everyones))
    make(dist.reduce_scatter, out := blank(2), list(own().split(2)))
    same(out, summed[mine])
    make(reduce_scatter_single, out := blank(2), own())
    same(out, summed[mine])
    make(dist.gather, own(), outs := [blank() for _ in RANKS] if rank == 1 else None, 1)
    same(outs, everyones if rank == 1 else None)
    make(dist.scatter, out := blank(2), list(own().split(2)) if rank == 2 else None, 2)
    same(out, everyones[2][mine])
    make(dist.all_to_all, outs := [blank(2) for _ in RANKS], list(own().split(2)))
    same(outs, [each[mine] for each in everyones])
    make(dist.all_to_all_single, out := blank(), own())
    same(out, torch.cat([each[mine] for each in everyones]))
    make(dist.barrier)


@on_both_routes
def test_collectives_with_every_layout_and_way_of_waiting():
    for shift, make in itertools.product(range(3), (blocking, waiting, polling, through_future)):
        # The ranks' layouts differ from each other's, too.
        for width in (0, 5, 20_000):
            check_collectives(make, LAYOUTS[(dist.get_rank() + shift) % 3], width)


@needs_recent
@on_ranks()
def test_gather_into_one_tensor():
    out = torch.zeros(12) if dist.get_rank() == 1 else None
    dist.gather_single(values(dist.get_rank(), 4), out, dst=1)
    same(out, torch.cat([values(r, 4) for r in RANKS]) if dist.get_rank() == 1 else None)


@on_both_routes
def test_uneven_calls():
    rank, rows = dist.get_rank(), [3, 0, 5]
    dist.all_gather(outs := [torch.zeros(n, 2) for n in rows], values(rank, rows[rank], 2))
    same(outs, [values(r, rows[r], 2) for r in RANKS])
    dist.reduce_scatter(out := torch.zeros(rows[rank], 2), list(values(rank, 8, 2).split(rows)))
    same(out, total(8, 2).split(rows)[rank])
    expected = [values(r, 8, 2).split(rows)[rank] for r in RANKS]
    out = torch.zeros(3 * rows[rank], 2)
    dist.all_to_all_single(out, values(rank, 8, 2), [rows[rank]] * 3, rows)
    same(out, torch.cat(expected))
    outs = [torch.zeros(rows[rank], 2) for _ in RANKS]
    dist.all_to_all(outs, list(values(rank, 8, 2).split(rows)))
    same(outs, expected)


@on_both_routes
def test_only_some_ranks_need_give_split_sizes():
    rank = dist.get_rank()
    rows = [[1, 1, 1], [1, 2, 3], [1, 3, 0]]
    sizes = [rows[rank]] * 2 if rank else []
    out = torch.zeros(sum(rows[rank]), 2)
    dist.all_to_all_single(out, values(rank, len(out), 2), *sizes)
    same(out, torch.cat([values(r, sum(rows[r]), 2).split(rows[r])[rank] for r in RANKS]))


@on_ranks()
def test_every_operation():
    rank = dist.get_rank()
    numbers = torch.stack([values(r, 7, dtype=torch.int64) + 1 for r in RANKS])
    a, b, c = numbers
    for op, expected in (
        (ReduceOp.PRODUCT, a * b * c),
        (ReduceOp.MIN, numbers.amin(0)),
        (ReduceOp.MAX, numbers.amax(0)),
        (ReduceOp.BAND, a & b & c),
        (ReduceOp.BOR, a | b | c),
        (ReduceOp.BXOR, a ^ b ^ c),
    ):
        dist.all_reduce(out := numbers[rank].clone(), op)
        same(out, expected)
    dist.all_reduce(out := 3 * values(rank, 7), ReduceOp.AVG)
    same(out, total(7))
    halving = dist._make_nccl_premul_sum(0.5)
    dist.all_reduce(out := values(rank, 6), halving)
    same(out, total(6) / 2)
    reduce_scatter_single(out := torch.zeros(2), source := values(rank, 6), halving)
    same((out, source), (total(6).split(2)[rank] / 2, values(rank, 6)))
    for op, expected in ((ReduceOp.SUM, [0, 1, 1]), (ReduceOp.PRODUCT, [0, 0, 1])):
        dist.all_reduce(out := torch.tensor([False, rank > 0, True]), op)
        assert out.view(torch.uint8).tolist() == expected


@on_ranks()
def test_every_dtype_moves():
    rank = dist.get_rank()
    dtypes = {it for it in vars(torch).values() if isinstance(it, torch.dtype)}
    for dtype in sorted(dtypes, key=str):
        if "qint" in str(dtype) or "quint" in str(dtype):
            continue
        bits = [values(r, 4, 4 * dtype.itemsize, dtype=torch.uint8) for r in RANKS]
        bits = [each % 2 for each in bits] if dtype is torch.bool else bits
        outs = [torch.zeros_like(each) for each in bits]
        dist.all_gather([out.view(dtype).t() for out in outs], bits[rank].view(dtype).t())
        same(outs, bits)
        dist.broadcast((out := bits[rank].clone()).view(dtype), 1)
        same(out, bits[1])


@on_ranks()
def test_every_number_type_is_summed():
    names = "int8 uint8 int16 int32 int64 uint16 uint32 uint64 float16 bfloat16 float64 complex64"
    for name in [*names.split(), "complex128", "float8_e4m3fn", "float8_e5m2"]:
        out = torch.tensor([dist.get_rank(), 2.0]).to(getattr(torch, name))
        dist.all_reduce(out)
        assert out.to(torch.complex128).tolist() == [3, 6], name


@on_ranks()
def test_views_that_change_their_values():
    rank = dist.get_rank()
    number = torch.tensor([complex(rank, rank + 1)])
    dist.reduce(out := number.clone().conj(), 0)
    assert out.item() == (3 - 6j if rank == 0 else number.item().conjugate())
    all_gather_single(out := torch.zeros(3), number.conj().imag)
    assert out.tolist() == [-1, -2, -3]
    all_gather_single(out := torch.zeros(6), torch.tensor(float(rank)).expand(2))
    assert out.tolist() == [0, 0, 1, 1, 2, 2]


@on_ranks()
def test_an_expanded_output_takes_a_result_that_it_can_hold():
    rank = dist.get_rank()
    dist.all_reduce(out := torch.tensor([[rank], [torch.nan]]).expand(2, 3))
    assert out[0].tolist() == [3] * 3 and out[1].isnan().all()
    if rank == 0:
        dist.broadcast(values(0, 4), 0)
    else:
        with pytest.raises(RuntimeError, match="expanded tensor cannot hold"):
            dist.broadcast(torch.zeros(1).expand(4), 0)


@on_ranks()
def test_an_input_may_overlap_its_output():
    rank = dist.get_rank()
    whole = values(rank, 3, 4)
    all_gather_single(whole.view(-1), whole[rank])
    same(whole, torch.stack([values(r, 3, 4)[r] for r in RANKS]))
    whole = values(rank, 3, 4)
    all_gather_single(whole.view(-1), whole[1])
    same(whole, torch.stack([values(r, 3, 4)[1] for r in RANKS]))
    for block in (rank, 1):
        whole = values(rank, 3, 4)
        reduce_scatter_single(whole[block], whole.view(-1))
        same(whole[block], total(3, 4)[rank])
    whole = values(rank, 3, 4)
    dist.all_to_all_single(whole, whole)
    same(whole, torch.stack([values(r, 3, 4)[rank] for r in RANKS]))


@on_ranks()
def test_tensors_that_autograd_or_inference_mode_guard():
    weight = torch.nn.Parameter(values(dist.get_rank(), 2, 3).t())
    loss = (weight * weight).sum()
    dist.all_reduce(weight)
    loss.backward()
    same(weight.data, total(2, 3).t())
    with torch.inference_mode():
        out = values(dist.get_rank(), 2, 3).t()
        future = dist.all_reduce(out, async_op=True).get_future()
    same(future.wait(), [total(2, 3).t()])


@on_ranks()
def test_a_pending_functional_result_can_be_an_input():
    pending = functional.all_reduce(values(dist.get_rank(), 4), "sum", dist.group.WORLD)
    all_gather_single(out := torch.zeros(12), pending)
    same(out, total(4).repeat(3))
    pending = functional.all_reduce(values(dist.get_rank(), 4), "sum", dist.group.WORLD)
    dist.all_reduce(pending)
    same(pending + 0, 3 * total(4))


@on_both_routes
def test_a_sparse_sum():
    def dense(rank):
        return values(rank, 6, 2) * (torch.arange(6) < 2 * rank).unsqueeze(1)

    dist.all_reduce(out := dense(dist.get_rank()).to_sparse(1))
    same(out.to_dense(), sum(map(dense, RANKS)))


@on_both_routes
def test_messages():
    rank = dist.get_rank()
    after, before = (rank + 1) % 3, (rank - 1) % 3
    for lay, width in itertools.product(LAYOUTS, (3, 100_000)):
        out = lay(torch.zeros(4, width))
        sending = dist.P2POp(dist.isend, lay(values(rank, 4, width)), after)
        for work in dist.batch_isend_irecv([sending, dist.P2POp(dist.irecv, out, before)]):
            work.wait()
        same(out, values(before, 4, width))
    if rank == 0:
        senders = [(dist.recv(out := torch.zeros(5), tag=7), out) for _ in range(2)]
        same(dict(senders), {r: values(r, 5) for r in (1, 2)})
        assert dist.recv(out := torch.zeros(5), 2, tag=1) == 2
        same(out, values(9, 5))
    else:
        early = dist.isend(values(9, 5), 0, tag=1) if rank == 2 else None
        dist.send(values(rank, 5), 0, tag=7)
        assert early is None or early.wait()


@on_ranks(2)
def test_a_message_may_change_its_shape_or_be_taken_as_bytes():
    for width in (2, 100_000):
        numbers = values(0, 3, width)
        forms = (numbers, numbers.view(-1), numbers.view(torch.uint8))
        for sent, received in itertools.permutations(forms, 2):
            if dist.get_rank() == 0:
                dist.send(sent, 1)
            else:
                dist.recv(out := torch.zeros_like(received), 0)
                same(out, received)


@on_both_routes
def test_objects():
    rank = dist.get_rank()
    everyones = [{"rank": r, "text": "é" * 100 * r} for r in RANKS]
    dist.all_gather_object(out := [None] * 3, everyones[rank])
    assert out == everyones
    dist.gather_object(everyones[rank], out := [None] * 3 if rank == 1 else None, dst=1)
    assert out == (everyones if rank == 1 else None)
    dist.broadcast_object_list(out := [everyones[rank], rank], src=2)
    assert out == [everyones[2], 2]
    dist.scatter_object_list(out := [None], everyones if rank == 0 else None, src=0)
    assert out == [everyones[rank]]
    if rank == 2:
        dist.send_object_list(everyones, dst=0)
    elif rank == 0:
        assert dist.recv_object_list(out := [None] * 3, src=2) == 2
        assert out == everyones


@on_both_routes
def test_coalescing():
    rank, cpu = dist.get_rank(), torch.device("cpu")
    dist.all_reduce_coalesced(outs := [values(rank, 3), values(rank, 2, 4).t()])
    same(outs, [total(3), total(2, 4).t()])
    outs = [[torch.zeros(2), torch.zeros(5)] for _ in RANKS]
    dist.all_gather_coalesced(outs, [values(rank, 2), values(rank, 5)], async_op=True).wait()
    same(outs, [[values(r, 2), values(r, 5)] for r in RANKS])
    for device, is_async in itertools.product((None, cpu), (False, True)):
        sums, wholes = [values(rank, n) for n in (3, 6)], [torch.zeros(3 * n) for n in (3, 6)]
        blocks = [torch.zeros(n) for n in (1, 2)]
        for call, outs in ((all_gather_single, wholes), (reduce_scatter_single, blocks), (0, sums)):
            with dist._coalescing_manager(device=device, async_ops=is_async) as manager:
                for out, n in zip(outs, (3, 6), strict=True):
                    call(out, values(rank, n)) if call else dist.all_reduce(out)
            manager.wait()
        same(sums, [total(3), total(6)])
        same(wholes, [torch.cat([values(r, n) for r in RANKS]) for n in (3, 6)])
        same(blocks, [total(n).chunk(3)[rank] for n in (3, 6)])
    with dist._coalescing_manager(device=cpu):
        dist.irecv(out := torch.zeros(3, 2).t(), (rank - 1) % 3)
        dist.isend(values(rank, 2, 3), (rank + 1) % 3)
    same(out, values((rank - 1) % 3, 2, 3))


@on_both_routes
def test_a_call_goes_on_without_its_caller():
    rank = dist.get_rank()
    if rank > 0:
        await_announcement("posted")
    work = dist.all_reduce(out := values(rank, 1 << 20), async_op=True)
    if rank == 0:
        assert not work.is_completed()
        announce("posted")
        await_announcement("ended")
    work.wait()
    announce("ended")
    same((out, work.result()), (total(1 << 20), [total(1 << 20)]))


@on_ranks()
def test_the_end_of_a_call_delivers_the_earlier_ones():
    for wait in (blocking, waiting, polling, through_future) * 10:
        work = dist.all_reduce(out := values(dist.get_rank(), 50, 40).t(), async_op=True)
        (rival := threading.Thread(target=work.wait)).start()
        wait(dist.barrier)
        same(out, total(50, 40).t())
        rival.join()


@on_ranks()
def test_a_call_sees_the_result_of_a_pending_one():
    rank = dist.get_rank()
    for first, second in itertools.product((torch.t, torch.detach), repeat=2):
        own = values(rank, 300, 300)
        dist.all_reduce(first(own), async_op=True)
        dist.all_reduce(second(own), async_op=True).wait()
        same(own, 3 * total(300, 300))
    dist.all_reduce(own := values(rank, 3, 1 << 16), async_op=True)
    dist.reduce_scatter(out := torch.zeros(1 << 16), list(own))
    same(out, 3 * total(3, 1 << 16)[rank])
    dist.all_gather(list(whole := torch.zeros(3, 4)), values(rank, 4), async_op=True)
    dist.all_reduce(whole)
    same(whole, torch.stack([3 * values(r, 4) for r in RANKS]))


@on_ranks(2)
def test_calls_on_separate_tensors_do_not_wait_for_each_other():
    rank = dist.get_rank()
    if rank == 1:
        await_announcement("posted")
    whole = values(rank, 2, 3, 4)
    works = [dist.all_reduce(part.t(), async_op=True) for part in whole]
    announce("posted")
    assert all(work.wait() for work in works)
    same(whole, total(2, 3, 4))


@on_ranks()
def test_a_callback_may_wait_for_another_call():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    if dist.get_rank() > 0:
        await_announcement("chained")
    chain = dist.all_reduce(values(dist.get_rank(), 4), async_op=True).get_future().then(again)
    announce("chained")
    same(chain.wait(), 3 * total(4))


@on_ranks()
def test_destroying_a_group_finishes_its_collectives():
    rank, expected = dist.get_rank(), total(1 << 20)
    dist.all_reduce(out := values(rank, 1 << 20), async_op=True)
    dist.irecv(torch.zeros(1), tag=99)
    dist.destroy_process_group()
    same(out, expected)


@on_ranks()
def test_short_forms_of_a_groups_methods():
    group, rank = dist.group.WORLD, dist.get_rank()
    until(group.allreduce(out := values(rank, 4)).is_completed)
    same(out, total(4))
    group.allreduce([out := values(rank, 4)], ReduceOp.MAX).wait()
    same(out, torch.stack([values(r, 4) for r in RANKS]).amax(0))
    group.broadcast(out := values(rank, 4), 1).wait()
    same(out, values(1, 4))
    group.barrier().wait()
    group.monitored_barrier(timedelta(seconds=30))
    assert (group.name(), dist.get_backend()) == ("tagwire", "tagwire")


@on_ranks()
def test_what_cannot_be_done_raises_and_leaves_the_group_usable():
    quantized = torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8)
    for tensor in (torch.eye(2).to_sparse(), quantized):
        with pytest.raises(NotImplementedError, match="tagwire cannot"):
            dist.broadcast(tensor, 0)
        with pytest.raises(NotImplementedError, match="tagwire cannot"):
            dist.all_gather([tensor] * 3, tensor)
    with pytest.raises(TypeError, match="cannot be reduced"):
        dist.all_reduce(torch.ones(2), ReduceOp.BAND)
    with pytest.raises(TypeError, match="cannot be reduced"):
        dist.all_reduce(torch.ones(2).to(torch.float8_e4m3fnuz))
    with pytest.raises(TypeError, match="one dtype"):
        all_gather_single(torch.ones(3), torch.ones(1, dtype=torch.int32))
    with pytest.raises(ValueError, match="3 x 2"):
        all_gather_single(torch.ones(5), torch.ones(2))
    with pytest.raises(ValueError, match="must have 3 tensors"):
        dist.all_gather([torch.ones(2)], torch.ones(2))
    with pytest.raises(ValueError, match="2 rows do not divide"):
        dist.all_to_all_single(torch.ones(2, 3), torch.ones(2, 3))
    dist.all_reduce(out := torch.ones(1))
    assert out.item() == 3


@on_ranks(2)
def test_a_message_to_oneself():
    rank, out = dist.get_rank(), torch.zeros(1 << 16)
    sending = dist.P2POp(dist.isend, values(rank, 1 << 16), rank)
    for work in dist.batch_isend_irecv([sending, dist.P2POp(dist.irecv, out, rank)]):
        work.wait()
    same(out, values(rank, 1 << 16))


@on_ranks(2)
def test_a_tensor_is_let_go_even_if_nobody_waits():
    dist.all_reduce(out := torch.ones(4), async_op=True).get_future()
    swap = dist.irecv if dist.get_rank() else dist.isend
    swap(message := torch.ones(1 << 16), 1 - dist.get_rank())
    references = [weakref.ref(out), weakref.ref(message)]
    del out, message
    until(lambda: all(reference() is None for reference in references))
