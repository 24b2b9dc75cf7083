"""What each call of a group computes, and which arrays it takes."""

import array
import ctypes
import functools

import ml_dtypes
import numpy
import pytest
from group_support import BOTH_TRANSPORTS, SIZE, on_ranks
from numpy.testing import assert_array_equal

import tagwire

RANKS = range(SIZE)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
SMALL_FLOATS = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, "float16"]
ARITHMETIC = {"sum": numpy.add, "prod": numpy.multiply, "min": numpy.minimum, "max": numpy.maximum}
BITWISE = {"and": numpy.bitwise_and, "or": numpy.bitwise_or, "xor": numpy.bitwise_xor}


def numbers(rank, count, dtype="float32"):
    return numpy.random.default_rng(rank).integers(0, 6, count).astype(dtype)


class Waiting:
    """Makes each call in its non-blocking form, and waits."""

    def __init__(self, group):
        self.group = group

    def __getattr__(self, name):
        return lambda *given, **named: getattr(self.group, f"{name}_async")(*given, **named).wait()


def check_collectives(calls, rank, each, dtype):
    wholes = [numbers(r, (SIZE, each), dtype) for r in RANKS]
    own, total = wholes[rank], sum(wholes)
    whole, block = numpy.empty_like(own), numpy.empty(each, dtype)
    firsts = [other[0] for other in wholes]

    assert calls.all_reduce(a := own.copy()) is None
    assert_array_equal(a, total)
    calls.reduce(a := own.copy(), root=1)
    assert_array_equal(a, total if rank == 1 else own)
    calls.broadcast(a := own.copy(), root=2)
    assert_array_equal(a, wholes[2])
    calls.reduce_scatter(block, own)
    assert_array_equal(block, total[rank])
    calls.all_gather(whole, own[0])
    assert_array_equal(whole, firsts)
    calls.all_to_all(whole, own)
    assert_array_equal(whole, [other[rank] for other in wholes])
    calls.gather(whole if rank == 1 else None, own[0], root=1)
    if rank == 1:
        assert_array_equal(whole, firsts)
    calls.scatter(block, own if rank == 2 else None, root=2)
    assert_array_equal(block, wholes[2][rank])
    calls.all_to_all_v(out := numpy.empty_like(own), own, None, [each] * SIZE)
    assert_array_equal(out, [wholes[r][rank] for r in RANKS])
    calls.all_gather(a := own.copy(), a[rank])
    assert_array_equal(a, [wholes[r][r] for r in RANKS])
    calls.barrier()

    parts = [numbers(r, r * each, dtype) for r in RANKS]
    calls.all_gather_v(whole, parts[rank], map(len, parts))
    assert_array_equal(whole.ravel(), numpy.concatenate(parts))
    parts = [[numbers(r * SIZE + to, (r + 2 * to) * each, dtype) for to in RANKS] for r in RANKS]
    mine = [row[rank] for row in parts]
    out = numpy.empty_like(expected := numpy.concatenate(mine))
    calls.all_to_all_v(out, numpy.concatenate(parts[rank]), map(len, mine), map(len, parts[rank]))
    assert_array_equal(out, expected)


@on_ranks(BOTH_TRANSPORTS)
def test_collectives_agree_with_numpy(group):
    for calls in (group, Waiting(group)):
        for each, dtype in ((0, "int8"), (1, "float32"), (7, "complex64"), (50_001, "float64")):
            check_collectives(calls, group.rank, each, dtype)


@on_ranks()
def test_every_type_takes_every_operation_that_fits(group):
    for dtype in [*INTEGERS, *SMALL_FLOATS, "float32", "float64"]:
        inputs = [numbers(rank, 100, dtype) for rank in RANKS]
        wide = [each.astype("int64") for each in inputs]
        for op, function in (ARITHMETIC | (BITWISE if dtype in INTEGERS else {})).items():
            group.all_reduce(a := inputs[group.rank].copy(), op)
            assert a.tobytes() == functools.reduce(function, wide).astype(dtype).tobytes()
        group.all_reduce(a := numpy.full(5, 2 * group.rank, dtype), "avg")
        assert a.tolist() == [2] * 5
    group.all_reduce(a := numpy.array([group.rank - 1], "int8"), "min")
    assert a == -1
    group.all_reduce(a := numpy.array([group.rank + 2j]))
    assert a == 3 + 6j
    group.all_reduce(a := numpy.array([True, group.rank == 1, False]), "or")
    assert a.tolist() == [True, True, False]


@on_ranks()
def test_types_without_arithmetic_move_but_are_not_summed(group):
    # The last has the library's name for a type with other bits.
    for dtype in ("?", ">f4", "i2,f8", "M8[s]", "U3", "longdouble", ml_dtypes.float8_e4m3):
        parts = [numbers(rank, 5, dtype) for rank in RANKS]
        group.all_gather(out := numpy.empty((SIZE, 5), dtype), parts[group.rank])
        assert_array_equal(out, numpy.array(parts, dtype))
        with pytest.raises(TypeError, match="cannot be reduced by 'sum'"):
            group.all_reduce(out)


class DLPackOnly:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__


@on_ranks()
def test_every_kind_of_buffer_gives_its_type(group):
    def by_address(a):
        return tagwire.Buffer(a.ctypes.data, a.size, a.dtype.name, a)

    for wrap in (memoryview, DLPackOnly, by_address, lambda a: a.view(numpy.recarray)):
        for dtype in ("float16", "float32", "int64", "uint16", "complex128"):
            group.all_reduce(wrap(a := numpy.full((2, 2), 100, dtype)))
            assert (a == 300).all()
    for a in (array.array("d", [1.5]), (ctypes.c_float * 1)(1.5)):
        group.all_reduce(a)
        assert a[0] == 4.5
    group.all_reduce(a := numpy.array(2.0))
    assert a == 6
    group.all_gather(out := bytearray(SIZE), bytes([group.rank]))
    assert list(out) == [0, 1, 2]


@on_ranks()
def test_dtype_names_what_bytes_and_integers_hold(group):
    for name, dtype in zip(("bfloat16", "float8_e4m3", "float8_e5m2"), SMALL_FLOATS, strict=False):
        a = numpy.ones(4, dtype)
        group.all_reduce(a.view(f"u{a.itemsize}"), dtype=name)
        group.all_reduce(data := bytearray(a.tobytes()), "max", dtype=dtype)
        assert numpy.frombuffer(data, dtype).tolist() == [3] * 4


@on_ranks(BOTH_TRANSPORTS)
def test_messages_go_by_rank_and_tag(group):
    after, before = (group.rank + 1) % SIZE, (group.rank - 1) % SIZE
    for count in (0, 3, 200_000):
        sends = [group.send_async(numbers(tag, count) + group.rank, after, tag) for tag in range(3)]
        out = numpy.empty((3, count), "float32")
        assert group.recv(out[2], before, tag=2) == before
        assert group.recv(out[1], tag=1) == before
        assert group.recv_async(out[0]).wait() == before
        assert_array_equal(out, [numbers(tag, count) + before for tag in range(3)])
        assert [send.wait() for send in sends] == [None] * 3
    group.send(b"x", after)
    assert group.recv_async(out := bytearray(1), before).wait() == before and out == b"x"
    for sent, received in (("int32", "uint8"), ("uint8", "int32")):
        group.send(numbers(0, 2).view(sent), after)
        group.recv((out := numpy.empty(2, "float32")).view(received), before)
        assert_array_equal(out, numbers(0, 2))
    group.barrier()


@on_ranks()
def test_a_bad_argument_leaves_the_group_usable(group):
    a, whole, objects = numpy.ones(2), numpy.ones(2 * SIZE), numpy.array([None])
    for error, text, call in (
        (ValueError, "C's order", lambda g: g.all_reduce(numpy.ones((2, 3), order="F"))),
        (ValueError, "C's order", lambda g: g.all_reduce(whole[::2])),
        (ValueError, "C's order", lambda g: g.all_reduce(DLPackOnly(whole.reshape(2, 3).T))),
        (ValueError, "read-only bytes", lambda g: g.all_reduce(b"ab")),
        (ValueError, "read-only ndarray", lambda g: g.recv(numpy.frombuffer(b"a", "u1"))),
        (ValueError, "op must be one of sum", lambda g: g.all_reduce(a, "add")),
        (TypeError, "float64 cannot be reduced by 'xor'", lambda g: g.all_reduce(a, "xor")),
        (TypeError, "complex128 cannot", lambda g: g.all_reduce(a * 1j, "prod")),
        (TypeError, "neither the buffer protocol", lambda g: g.all_reduce([1.0])),
        (TypeError, "only pointers", lambda g: g.broadcast(objects)),
        (TypeError, "only pointers", lambda g: g.broadcast(memoryview(objects))),
        (TypeError, "does not convert", lambda g: g.all_reduce(a, dtype="int64")),
        (TypeError, "does not convert", lambda g: g.all_reduce(a.astype("i4"), dtype="bfloat16")),
        (TypeError, "does not convert", lambda g: g.all_reduce(a.astype("i4"), dtype="float32")),
        (TypeError, "does not convert", lambda g: g.all_reduce(a.astype(">f8"), dtype="float64")),
        (ValueError, "no whole number", lambda g: g.all_reduce(bytearray(3), dtype="bfloat16")),
        (ValueError, "dtype must be one of", lambda g: g.all_reduce(a, dtype="half")),
        (TypeError, "out holds float64, but a", lambda g: g.all_gather(whole, a.astype("i8"))),
        (ValueError, "out must have 3 x 2 elements, not 5", lambda g: g.all_gather(whole[:5], a)),
        (ValueError, "a must have 3 x 6", lambda g: g.reduce_scatter(whole, a)),
        (ValueError, "do not divide", lambda g: g.all_to_all(a.copy(), a)),
        (ValueError, "do not divide", lambda g: g.all_to_all_v(a.copy(), a, None, None)),
        (ValueError, "overlap|in place", lambda g: g.all_to_all(whole, whole)),
        (ValueError, "for each of 3 ranks", lambda g: g.all_gather_v(whole, a, [2, 4])),
        (ValueError, "add up to 7", lambda g: g.all_gather_v(whole, a, [2, 2, 3])),
        (ValueError, "length of a", lambda g: g.all_gather_v(whole, a[:1], [2, 2, 2])),
        (
            ValueError,
            "must be from 0",
            lambda g: g.all_to_all_v(a, a.copy(), [3, -1, 0], [2, 0, 0]),
        ),
        (ValueError, "root must be from 0 to 2", lambda g: g.broadcast(a, root=SIZE)),
        (ValueError, "cannot fit", lambda g: g.send(a, 1 << 70)),
        (ValueError, "rank must be", lambda g: g.recv(a, -1)),
        (TypeError, "integer", lambda g: g.send(a, 1.0)),
        (ValueError, "tag must be", lambda g: g.send(a, 0, tag=-1)),
        (ValueError, "address must be", lambda g: g.all_reduce(tagwire.Buffer(0, 1, "int8"))),
    ):
        for calls in (group, Waiting(group)):
            with pytest.raises(error, match=text):
                call(calls)
    group.all_reduce(a)
    assert a.tolist() == [3, 3]
