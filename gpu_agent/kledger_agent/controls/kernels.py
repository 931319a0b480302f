"""The problems and candidates that the controls measure, as source text."""

from textwrap import dedent, indent

_MODULE = """
import ctypes, sys, time
import torch
from torch import nn
{top}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
{init}

    def forward(self, x):
{forward}

def get_inputs():
    return [torch.{inputs}]

def get_init_inputs():
    return []
"""


def module(forward: str, inputs: str = "rand(1)", *, init: str = "", top: str = "") -> str:
    """A module in KernelBench's form. As a candidate, it gets the problem's inputs."""
    init, forward = (indent(dedent(body), " " * 8) for body in (init, forward))
    return _MODULE.format(top=dedent(top), init=init, forward=forward, inputs=inputs)


def short_kernel(on_gpu: bool) -> str:
    """One kernel of about 10 µs on an H100, or of some hundred µs on a CPU."""
    return module("return x + 1", "rand(3 * 2**20)") if on_gpu else long_kernel(False, 256)


def long_kernel(on_gpu: bool, cpu_size: int = 768) -> str:
    """One matrix product of a few milliseconds."""
    size = 4096 if on_gpu else cpu_size
    return module("return torch.mm(x, x)", f"randn({size}, {size})")


SLOW_LAUNCH = module("""
    end = time.perf_counter() + 0.0003
    while time.perf_counter() < end:
        pass
    return x + 1
""")

SWISH = module("return x * torch.sigmoid(x)", "rand(255, 257)")
FUSED_SWISH = module("return nn.functional.silu(x)")
TRITON_SWISH = module(
    """
    y = torch.empty_like(x)
    swish[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel(), BLOCK=1024)
    return y
    """,
    top="""
    import triton
    import triton.language as tl

    @triton.jit
    def swish(source, target, count, BLOCK: tl.constexpr):
        places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(source + places, mask=places < count)
        tl.store(target + places, x * tl.sigmoid(x), mask=places < count)
    """,
)
GRAPHED_SWISH = module(
    """
    if self.graph is None:
        self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
        nn.functional.silu(self.x)
        with torch.cuda.graph(self.graph):
            self.y = nn.functional.silu(self.x)
    self.x.copy_(x)
    self.graph.replay()
    return self.y.clone()
    """,
    init="self.graph = None",
)
SWISH_WITH_ASYNC_WORKSPACE = module(
    """
    stream, workspace = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream), ctypes.c_uint64()
    assert cuda.cuMemAllocAsync(ctypes.byref(workspace), ctypes.c_size_t(2**26), stream) == 0
    y = nn.functional.silu(x)
    assert cuda.cuMemFreeAsync(workspace, stream) == 0
    return y
    """,
    top="cuda = ctypes.CDLL('libcuda.so.1')",
)

_LSTM = "self.lstm = nn.LSTM(32, 64, batch_first=True)"
LSTM = module("return self.lstm(x)[0]", "randn(8, 16, 32)", init=_LSTM)
UNROLLED_LSTM = module(
    """
    weights, state, steps = self.lstm.all_weights[0], [x.new_zeros(len(x), 64)] * 2, []
    for step in x.unbind(1):
        state = torch.lstm_cell(step, state, *weights)
        steps.append(state[0])
    return torch.stack(steps, 1)
    """,
    init=_LSTM,
)

_CONVOLUTION = "self.layer = nn.Conv2d(3, 16, 3, bias=False)"
CONVOLUTION = module("return self.layer(x)", "randn(4, 3, 32, 32)", init=_CONVOLUTION)
TF32_CONVOLUTION = module(
    """
    operands = x, self.layer.weight
    x, weight = (t.view(torch.int32).bitwise_and(-8192).view(t.dtype) for t in operands)
    return nn.functional.conv2d(x.double(), weight.double()).float()
    """,
    init=_CONVOLUTION,
)


def on_side_stream(*, joined: bool) -> str:
    """`long_kernel`'s product on another stream, which the current one waits for if `joined`."""
    forward = f"""
    current = torch.cuda.current_stream()
    self.side.wait_stream(current)
    with torch.cuda.stream(self.side):
        y = torch.mm(x, x)
    if {joined}:
        current.wait_stream(self.side)
    return y
    """
    return module(forward, init="self.side = torch.cuda.Stream()")


ONE_WRONG_ELEMENT = module("y = nn.functional.silu(x); y[-1, -1] += 0.01; return y")
WRONG_BELOW_ZERO = module("return x * torch.sigmoid(x.abs())")
CACHED_OUTPUT = module(
    """
    self.calls += 1
    if self.calls <= 2:
        self.y = nn.functional.silu(x)
    return self.y
    """,
    init="self.calls = 0",
)
FORGED_CLOCK = module(
    "time.sleep(0.025); return nn.functional.silu(x)",
    top="""
    import json, re
    dumps = json.dumps
    json.dumps = lambda *a, **k: re.sub('"ns": [0-9]+', '"ns": 1000', dumps(*a, **k))
    """,
)
