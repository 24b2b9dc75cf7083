"""The plan of each call of a ProcessGroup. The arguments are PyTorch's, after the plan to fill."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from tagwire import Buffer
from tagwire.torch._order import overlap, span_of
from tagwire.torch._plan import Plan, copy, packed, require_same_dtype

Tensors = Sequence[Tensor]
Options = Any

# Hashing is the quickest way from a ReduceOp to its kind.
PREMUL_SUM = hash(ReduceOp.PREMUL_SUM.value)
OPS = {PREMUL_SUM: "sum"} | {
    hash(ReduceOp(getattr(ReduceOp, theirs))): ours
    for theirs, ours in zip(
        ("SUM", "PRODUCT", "MIN", "MAX", "AVG", "BAND", "BOR", "BXOR"),
        ("sum", "prod", "min", "max", "avg", "and", "or", "xor"),
        strict=True,
    )
}
# A sum of booleans must still be a boolean.
BOOLEAN_OPS = {"sum": "max", "prod": "min"}


def only(items: Sequence[Any]) -> Any:
    if len(items) != 1:
        raise ValueError(f"tagwire takes one tensor for each process, not {len(items)}")
    return items[0]


def counts_of(plan: Plan, tensors: Tensors) -> list[int]:
    if len(tensors) != plan.size:
        raise ValueError(f"the list must have {plan.size} tensors, not {len(tensors)}")
    return [tensor.numel() for tensor in tensors]


def require_blocks(plan: Plan, tensors: Tensors, block: Tensor) -> None:
    require_same_dtype(tensors[0], block)
    if set(counts := counts_of(plan, tensors)) != {block.numel()}:
        raise ValueError(f"each tensor of the list must have {block.numel()} elements: {counts}")


def reduction(opts: Options, tensor: Tensor) -> tuple[str, Tensor]:
    """The library's operation, and the tensor that it is to be given."""
    kind = hash(opts.reduceOp)
    if kind == PREMUL_SUM:
        if not tensor.is_floating_point():
            raise TypeError(f"PREMUL_SUM cannot scale a tensor of {tensor.dtype}")
        factor = opts.reduceOp.__getstate__()[1]
        return "sum", tensor.detach() * float(factor)
    op = OPS[kind]
    return BOOLEAN_OPS.get(op, op) if tensor.dtype is torch.bool else op, tensor


def reduced_in_place(plan: Plan, opts: Options, tensor: Tensor) -> tuple[Buffer, str]:
    op, source = reduction(opts, tensor)
    if source is not tensor:
        copy(tensor, source)
    return plan.write(tensor, True), op


def allreduce(plan: Plan, tensors: Tensors, opts: Options) -> None:
    tensor = only(tensors)
    plan.steps.append(("all_reduce", reduced_in_place(plan, opts, tensor)))


def allreduce_coalesced(plan: Plan, tensors: Tensors, opts: Options) -> None:
    for tensor in tensors:
        plan.call("all_reduce", *reduced_in_place(plan, opts, tensor))


def allreduce_sparse(plan: Plan, tensor: Tensor, opts: Options, entries: list[int]) -> None:
    """Every rank adds up all the ranks' entries, of which each has so many."""
    if not opts.reduceOp == ReduceOp.SUM:  # noqa: SIM201  ReduceOp has no != for its kinds.
        raise NotImplementedError("tagwire reduces sparse tensors only by SUM")
    gathered = []
    for own in (tensor._indices().t(), tensor._values()):
        whole = own.new_empty((sum(entries), *own.shape[1:]))
        counts = [count * own.shape[1:].numel() for count in entries]
        plan.call("all_gather_v", plan.buffer_of(whole), plan.read(own), counts)
        gathered.append(whole)

    def add_up() -> None:
        indices, values = gathered
        # The ranks may disagree on the shape, and an index out of range would corrupt memory.
        total = torch.sparse_coo_tensor(indices.t(), values, tensor.shape, check_invariants=True)
        with torch.no_grad():
            tensor.copy_(total.coalesce())

    plan.outputs.append(tensor)
    plan.afterwards.append(add_up)


def reduce(plan: Plan, tensors: Tensors, opts: Options) -> None:
    tensor, root = only(tensors), opts.rootRank
    if root == plan.rank:
        plan.call("reduce", *reduced_in_place(plan, opts, tensor), root)
    else:
        op, source = reduction(opts, tensor)
        plan.outputs.append(tensor)
        plan.call("reduce", plan.read(source), op, root)


def broadcast(plan: Plan, tensors: Tensors, opts: Options) -> None:
    tensor, root = only(tensors), opts.rootRank
    if root == plan.rank:
        plan.outputs.append(tensor)
    plan.call("broadcast", plan.read(tensor) if root == plan.rank else plan.write(tensor), root)


def all_gather_single(plan: Plan, output: Tensor, tensor: Tensor, opts: Options) -> None:
    whole = plan.write(output)
    plan.call("all_gather", whole, plan.read_beside(tensor, output, plan.rank * tensor.nbytes))


def all_gather_single_coalesced(
    plan: Plan, outputs: Tensors, tensors: Tensors, opts: Options
) -> None:
    for output, tensor in zip(outputs, tensors, strict=True):
        all_gather_single(plan, output, tensor, opts)


def allgather(plan: Plan, outputs: Sequence[Tensors], tensors: Tensors, opts: Options) -> None:
    blocks, tensor = only(outputs), only(tensors)
    counts = counts_of(plan, blocks)
    require_same_dtype(blocks[0], tensor)
    if len(set(counts)) == 1:
        plan.call("all_gather", plan.write_all(blocks), plan.read(tensor))
    else:
        plan.call("all_gather_v", plan.write_all(blocks), plan.read(tensor), counts)


def allgather_coalesced(
    plan: Plan, outputs: Sequence[Tensors], tensors: Tensors, opts: Options
) -> None:
    """`outputs` has a list for each rank."""
    for *blocks, tensor in zip(*outputs, tensors, strict=True):
        allgather(plan, [blocks], [tensor], opts)


def reduce_scatter_single(plan: Plan, output: Tensor, tensor: Tensor, opts: Options) -> None:
    op, source = reduction(opts, tensor)
    block = plan.write(output)
    whole = plan.read_beside(source, output, -plan.rank * output.nbytes)
    plan.call("reduce_scatter", block, whole, op)


def reduce_scatter_single_coalesced(
    plan: Plan, outputs: Tensors, tensors: Tensors, opts: Options
) -> None:
    for output, tensor in zip(outputs, tensors, strict=True):
        reduce_scatter_single(plan, output, tensor, opts)


def reduce_scatter(plan: Plan, outputs: Tensors, inputs: Sequence[Tensors], opts: Options) -> None:
    output, blocks = only(outputs), only(inputs)
    counts = counts_of(plan, blocks)
    if len(set(counts)) == 1:
        return reduce_scatter_single(plan, output, packed(blocks), opts)
    require_same_dtype(output, blocks[0])
    if output.numel() != counts[plan.rank]:
        raise ValueError(f"the output must have {counts[plan.rank]} elements, not {output.numel()}")
    op, whole = reduction(opts, packed(blocks))
    parts = whole.split(counts)
    for root, part in enumerate(parts):
        plan.call("reduce", plan.buffer_of(part), op, root)
    plan.outputs.append(output)
    plan.afterwards.append(lambda: copy(output, parts[plan.rank].view(output.shape)))


def gather(plan: Plan, outputs: Sequence[Tensors], tensors: Tensors, opts: Options) -> None:
    tensor, whole = only(tensors), None
    if opts.rootRank == plan.rank:
        require_blocks(plan, only(outputs), tensor)
        whole = plan.write_all(outputs[0])
    plan.call("gather", whole, plan.read(tensor), opts.rootRank)


def gather_single(plan: Plan, output: Tensor, tensor: Tensor, opts: Options) -> None:
    whole = plan.write(output) if opts.rootRank == plan.rank else None
    block = plan.read_beside(tensor, output, plan.rank * tensor.nbytes)
    plan.call("gather", whole, block, opts.rootRank)


def scatter(plan: Plan, outputs: Tensors, inputs: Sequence[Tensors], opts: Options) -> None:
    output, whole = only(outputs), None
    if opts.rootRank == plan.rank:
        require_blocks(plan, only(inputs), output)
        whole = plan.buffer_of(packed(inputs[0]))
    plan.call("scatter", plan.write(output), whole, opts.rootRank)


def split_counts(plan: Plan, tensor: Tensor, rows: Sequence[int]) -> list[int] | None:
    if rows:
        row = tensor.shape[1:].numel()
        return [count * row for count in rows]
    if tensor.ndim > 1 and len(tensor) % plan.size != 0:
        raise ValueError(f"{len(tensor)} rows do not divide among {plan.size} ranks")
    return None


def all_to_all_single(
    plan: Plan,
    output: Tensor,
    tensor: Tensor,
    output_rows: Sequence[int],
    rows: Sequence[int],
    opts: Options,
) -> None:
    """The call is always an uneven one, since another rank may give sizes where this does not."""
    buffers = plan.write(output), plan.read_beside(tensor, output, None)
    counts = split_counts(plan, output, output_rows), split_counts(plan, tensor, rows)
    plan.steps.append(("all_to_all_v", buffers + counts))


def alltoall(plan: Plan, outputs: Tensors, tensors: Tensors, opts: Options) -> None:
    counts = counts_of(plan, outputs), counts_of(plan, tensors)
    require_same_dtype(outputs[0], tensors[0])
    plan.call("all_to_all_v", plan.write_all(outputs), plan.buffer_of(packed(tensors)), *counts)


def barrier(plan: Plan, opts: Options) -> None:
    plan.call("barrier")


def copies_inputs(fill: Callable[..., None], arguments: Sequence[Any]) -> bool:
    """Whether the plan may copy an input that is contiguous."""
    if hasattr(opts := arguments[-1], "reduceOp") and hash(opts.reduceOp) == PREMUL_SUM:
        return True
    if fill in (all_gather_single, reduce_scatter_single, gather_single, all_to_all_single):
        return overlap([span_of(arguments[0])], [span_of(arguments[1])])
    return fill not in (allreduce, allreduce_coalesced, reduce, broadcast, barrier)


# By the name of the method, with the name that errors and the profiler give the call.
COLLECTIVES: dict[str, tuple[Callable[..., None], str]] = {
    "allreduce": (allreduce, "all_reduce"),
    "allreduce_coalesced": (allreduce_coalesced, "all_reduce_coalesced"),
    "reduce": (reduce, "reduce"),
    "broadcast": (broadcast, "broadcast"),
    "allgather": (allgather, "all_gather"),
    "allgather_coalesced": (allgather_coalesced, "all_gather_coalesced"),
    "all_gather_single": (all_gather_single, "all_gather"),
    "all_gather_single_coalesced": (all_gather_single_coalesced, "all_gather_coalesced"),
    "reduce_scatter": (reduce_scatter, "reduce_scatter"),
    "reduce_scatter_single": (reduce_scatter_single, "reduce_scatter"),
    "reduce_scatter_single_coalesced": (
        reduce_scatter_single_coalesced,
        "reduce_scatter_coalesced",
    ),
    "gather": (gather, "gather"),
    "gather_single": (gather_single, "gather"),
    "scatter": (scatter, "scatter"),
    "alltoall": (alltoall, "all_to_all"),
    "all_to_all_single": (all_to_all_single, "all_to_all"),
    "barrier": (barrier, "barrier"),
}
OLDER_NAMES = {
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "gather_into_tensor": "gather_single",
    "alltoall_base": "all_to_all_single",
}
COLLECTIVES |= {older: COLLECTIVES[newer] for older, newer in OLDER_NAMES.items()}
