"""The backend "tagwire" of torch.distributed. PyTorch finds it through an entry point.

>>> torch.distributed.init_process_group("tagwire")
"""

from typing import Any


def register() -> None:
    """Every `import torch` calls this, so the backend itself is imported only when it is used."""
    import torch.distributed as dist

    if dist.is_available() and not hasattr(dist.Backend, "TAGWIRE"):
        dist.Backend.register_backend(
            "tagwire", _create, extended_api=True, devices=["cpu", "cuda"]
        )


def _create(options: Any, backend_options: object) -> Any:
    import sys

    from tagwire.torch._backend import create

    # A backend is not told whether its group has others, but PyTorch's caller has the request.
    return create(options, sys._getframe(1).f_locals.get("backend"))
