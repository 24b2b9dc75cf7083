"""The small helpers that programs written for RAPIDS's ucxx import."""

import contextlib
import logging
import socket
import statistics
from collections.abc import Iterator, Sequence

from ucxx._devices import get_address as get_address
from ucxx._settings import from_environment, parse_count

_LEVELS = logging.getLevelNamesMapping() | {"DIAG": logging.INFO, "TRACE": logging.DEBUG}
_stderr = logging.StreamHandler()


def _parse_level(text: str) -> int:
    if text.upper() not in _LEVELS:
        raise ValueError("expected error, warn, diag, info, debug or trace")
    return _LEVELS[text.upper()]


def get_ucxpy_logger() -> logging.Logger:
    """The logger `ucx`, which from now on writes to stderr from UCXPY_LOG_LEVEL up."""
    logger = logging.getLogger("ucx")
    logger.setLevel(from_environment(None, "UCXPY_LOG_LEVEL", _parse_level, logging.WARNING))
    line = "[%(created).6f] [%(host)s:%(process)d] UCXPY %(levelname)s %(message)s"
    _stderr.setFormatter(logging.Formatter(line, defaults={"host": socket.gethostname()}))
    logger.addHandler(_stderr)
    return logger


@contextlib.contextmanager
def nvtx_annotate(
    message: object = None, color: object = None, domain: object = None
) -> Iterator[None]:
    """Marks nothing. The library makes its own NVTX ranges."""
    yield


def _scaled(amount: float, step: int, units: Sequence[str], decimals: int) -> str:
    power = sum(amount >= step**exponent for exponent in range(1, len(units)))
    return f"{amount / step**power:.{decimals}f} {units[power]}"


def format_bytes(count: float) -> str:
    return _scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"), 2 if count >= 1024 else 0)


def format_time(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ("ns", "us", "ms", "s"), 3)


def parse_bytes(text: object) -> int:
    """As Dask reads a size: 1kB is 1000 bytes, and 1KiB is 1024."""
    size = str(text).strip().lower().removesuffix("b")
    if size[-1:] not in tuple("kmgt"):
        return parse_count(size + "b")
    return round(float(size[:-1]) * 1000.0 ** " kmgt".index(size[-1]))


def hmean(a: Sequence[float]) -> float:
    return statistics.harmonic_mean(map(float, a)) if len(a) else 0


def print_separator(separator: str = "-", length: int = 80) -> None:
    print("".join([separator] * length))


def print_multi(values: Sequence[object], key_length: int = 25) -> None:
    print(*(format(value, f"<{key_length}") for value in values[:-1]), values[-1], sep=" | ")


def print_key_value(key: object, value: object, key_length: int = 25) -> None:
    print_multi((key, value), key_length)
