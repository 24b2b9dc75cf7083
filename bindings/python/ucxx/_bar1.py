"""Whether the GPUs can show all of their memory to an RDMA device at once."""


def covers_every_gpu() -> bool:
    """Asks NVML, which makes no CUDA context, if the program's environment has its package."""
    try:
        import pynvml
    except ImportError:
        return False

    def is_covered(gpu: object) -> bool:
        try:
            is_partitioned = pynvml.nvmlDeviceGetMigMode(gpu)[0] != 0
        except pynvml.NVMLError_NotSupported:
            is_partitioned = False
        window: int = pynvml.nvmlDeviceGetBAR1MemoryInfo(gpu).bar1Total
        memory: int = pynvml.nvmlDeviceGetMemoryInfo(gpu).total
        return not is_partitioned and window >= memory

    try:
        pynvml.nvmlInit()
        try:
            gpus = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
            return bool(gpus) and all(map(is_covered, gpus))
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return False
