"""A mock CUDA card, on which a CUDA build of torch runs the harness. `make mock-check` runs it.

It shows the use of CUDA's APIs, the order of calls, peaks of memory, real compilation by Triton,
inductor and nvcc, and the host's delays. It cannot show values, real times, races between streams,
L2, cuDNN's workspaces or the profiler. **No time from it is a result.**

Kernels compute nothing. What is read back is 0, except that an integer sum and `all()` are 1. An
integer fill, such as the harness's flush, takes 85 µs, a copy 2 µs, `torch.cuda._sleep` its cycles
at 1,980 MHz, and any other kernel 10 µs. A process's context takes 600 MiB.

    CUDA_MOCK_CARD   The file through which processes share a card
    CUDA_MOCK_MIB    The card's memory, 81079 by default
    CUDA_MOCK_NAME   Its name, "NVIDIA H100 80GB HBM3" by default
    CUDA_MOCK_TRACE  A file to log launches, allocations, waits and ignored calls in

These give it a fault, or a setting other than the default:

    CUDA_MOCK_EXCLUSIVE   1 for exclusive-process mode
    CUDA_MOCK_HOT         1 for a thermal slowdown
    CUDA_MOCK_LOCKED_MHZ  The SM clock that it reports as locked. Its times do not change
    CUDA_MOCK_OLD_DRIVER  1 for a driver without `cuCtxRecordEvent`
    CUDA_MOCK_WATTS       Its power limit, 700 by default
"""
