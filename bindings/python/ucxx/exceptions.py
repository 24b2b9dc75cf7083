"""One exception for each of the library's statuses, and a few of the bindings' own."""


class UCXError(Exception):
    status: int | None = None


class UCXCloseError(UCXError):
    """The endpoint or worker has been closed."""


class UCXNoMessageError(UCXError):
    status = -1


class UCXNoResourceError(UCXError):
    status = -2


class UCXIOError(UCXError):
    status = -3


class UCXNoMemoryError(UCXError):
    status = -4


class UCXInvalidParamError(UCXError):
    status = -5


class UCXConfigError(UCXInvalidParamError):
    """A setting is unknown, or has a bad value."""


class UCXUnreachableError(UCXError):
    status = -6


class UCXInvalidAddrError(UCXError):
    status = -7


class UCXNotImplementedError(UCXError):
    status = -8


class UCXMessageTruncatedError(UCXError):
    status = -9


class UCXNoProgressError(UCXError):
    status = -10


class UCXBufferTooSmallError(UCXError):
    status = -11


class UCXNoElemError(UCXError):
    status = -12


class UCXSomeConnectsFailedError(UCXError):
    status = -13


class UCXNoDeviceError(UCXError):
    status = -14


class UCXBusyError(UCXError):
    status = -15


class UCXCanceledError(UCXError):
    status = -16


class UCXShmemSegmentError(UCXError):
    status = -17


class UCXAlreadyExistsError(UCXError):
    status = -18


class UCXOutOfRangeError(UCXError):
    status = -19


class UCXTimedOutError(UCXError, TimeoutError):
    status = -20


class UCXExceedsLimitError(UCXError):
    status = -21


class UCXUnsupportedError(UCXError):
    status = -22


class UCXRejectedError(UCXError):
    status = -23


class UCXNotConnectedError(UCXError):
    status = -24


class UCXConnectionResetError(UCXError):
    status = -25


class UCXPeerClosedError(UCXConnectionResetError, UCXCanceledError):
    """The peer has closed the connection. One that dies gives a plain UCXConnectionResetError."""


class UCXFirstLinkFailureError(UCXError):
    status = -40


class UCXLastLinkFailureError(UCXError):
    status = -59


class UCXFirstEndpointFailureError(UCXError):
    status = -60


class UCXEndpointTimeoutError(UCXError):
    status = -80


class UCXLastEndpointFailureError(UCXError):
    status = -89


UCXCanceled = UCXCanceledError
UCXMsgTruncated = UCXMessageTruncatedError

_BY_STATUS = {error_type.status: error_type for error_type in UCXError.__subclasses__()}


def for_status(status: int, message: str) -> UCXError:
    return _BY_STATUS.get(status, UCXError)(message)


def over_limit(claimed: int, unit: str, limit: int, name: str) -> UCXError:
    return UCXExceedsLimitError(
        f"the peer sent a message of {claimed} {unit}, and the limit is {limit}; "
        f"to raise it, set UCXPY_{name.upper()} or pass {name} to ucxx.init"
    )


def cut_short(length: int, room: int) -> UCXError:
    return UCXMessageTruncatedError(f"a message of {length} bytes was cut to {room}")


def misordered() -> ValueError:
    return ValueError(
        "one array is in C order and the other in Fortran order, which would scramble the "
        "elements; give both the same order, or use a flat one such as array.ravel('K')"
    )
