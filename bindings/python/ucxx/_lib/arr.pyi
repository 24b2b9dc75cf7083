class Array:
    obj: object
    ptr: int
    readonly: bool
    nbytes: int
    itemsize: int
    ndim: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    c_contiguous: bool
    f_contiguous: bool
    contiguous: bool
    cuda: bool
    def __init__(self, obj: object) -> None: ...
    def require_sendable(self) -> None: ...
    def require_fillable(self) -> None: ...
    def read(self, length: int) -> bytes: ...
    def write(self, data: object) -> None: ...
