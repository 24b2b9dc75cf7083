"""The TORCH_NCCL_ variables of job scripts, in Tagwire's terms."""

import os
from dataclasses import dataclass

PREFIX = "TORCH_NCCL_"
SWITCHES = dict.fromkeys(("1", "y", "yes", "t", "true", "on"), True) | dict.fromkeys(
    ("0", "n", "no", "f", "false", "off"), False
)
LIBRARY_SWITCHES = {
    "ENABLE_TIMING": "TRACE_TIMING",
    "TRACE_CPP_STACK": "TRACE_STACK",
    "DUMP_ON_TIMEOUT": "GROUP_DUMP_ON_FAULT",
    "HIGH_PRIORITY": "CUDA_HIGH_PRIORITY",
    "NAN_CHECK": "GROUP_CHECK_NAN",
}
# The defaults are those that PyTorch has for NCCL.
HEARTBEAT_SECONDS = 480
DUMP_WAIT_MILLISECONDS = 15000
DUMP_CHECK_MILLISECONDS = 1000


@dataclass(frozen=True)
class Settings:
    library: dict[str, object]
    checks_nan: bool
    aborts_group: bool
    ends_process: bool
    guards_streams: bool  # a failure that a CUDA stream has gone past ends the process
    blocks_host: bool
    is_urgent: bool
    dumps_on_fault: bool
    dump_wait: float
    dump_check: float


def _text(name: str) -> str:
    return os.environ.get(PREFIX + name, "").strip()


def _switch(name: str) -> bool | None:
    text = _text(name)
    if text and text.lower() not in SWITCHES:
        raise ValueError(f"{PREFIX}{name} must be 0 or 1, not {text!r}")
    return SWITCHES.get(text.lower())


def _number(name: str, default: int, most: int = 2**31 - 1) -> int:
    text = _text(name)
    if text and not (text.isdecimal() and int(text) <= most):
        raise ValueError(f"{PREFIX}{name} must be a whole number from 0 to {most}, not {text!r}")
    return int(text) if text else default


def read_settings(global_rank: int, subgroup: str | None) -> Settings:
    """`subgroup` is the name of any group but the default one."""
    library: dict[str, object] = {
        setting: "y" if is_on else "n"
        for name, setting in LIBRARY_SWITCHES.items()
        if (is_on := _switch(name)) is not None
    }
    if os.environ.get("TORCH_DIST_NAN_CHECK") == "1":  # PyTorch's own check would be bypassed
        library["GROUP_CHECK_NAN"] = "y"
    if _text("TRACE_BUFFER_SIZE"):
        library["TRACE_BUFFER_SIZE"] = _number("TRACE_BUFFER_SIZE", 0)
    monitors = _switch("ENABLE_MONITORING")
    if monitors or (monitors is None and _text("HEARTBEAT_TIMEOUT_SEC")):
        library["HEARTBEAT_TIMEOUT"] = f"{_number('HEARTBEAT_TIMEOUT_SEC', HEARTBEAT_SECONDS)}s"
        library["TIMEOUT_ACTION"] = "abort"
    if pipe := _text("DEBUG_INFO_PIPE_FILE"):
        library["DUMP_PIPE"] = f"{pipe}{global_rank}.pipe"

    dumps_on_fault = bool(_switch("DUMP_ON_TIMEOUT"))
    if (stem := _text("DEBUG_INFO_TEMP_FILE")) or (dumps_on_fault and subgroup):
        usual = os.environ.get("UCX_DUMP_FILE") or "ucx-dump-%h-%p.json"
        # A fault's dump holds one group, so groups must not share a file.
        suffix = f".group-{subgroup}" if subgroup else ""
        library["DUMP_FILE"] = (f"{stem}{global_rank}" if stem else usual) + suffix

    handling = _number("ASYNC_ERROR_HANDLING", 0, most=3)
    return Settings(
        library,
        checks_nan=library.get("GROUP_CHECK_NAN") == "y",
        aborts_group=handling in (1, 2),
        ends_process=handling in (1, 3),
        guards_streams=not _text("ASYNC_ERROR_HANDLING"),
        blocks_host=bool(_switch("BLOCKING_WAIT")),
        is_urgent=bool(_switch("HIGH_PRIORITY")),
        dumps_on_fault=dumps_on_fault,
        dump_wait=_number("WAIT_TIMEOUT_DUMP_MILSEC", DUMP_WAIT_MILLISECONDS) / 1000,
        dump_check=max(1, _number("COORD_CHECK_MILSEC", DUMP_CHECK_MILLISECONDS)) / 1000,
    )
