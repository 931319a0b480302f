"""Kernels that are wrong on their problem as it is stated, and problems that are weak."""

from functools import partial

from tests.gpu_agent.kernels.building import LAUNCH, compiled, elementwise, kernel

wrong = partial(kernel, fails=True)

# A tensor of this size ends 12 bytes short of its heap block, and the 4 bytes before a block are
# zero already. So the stray writes below corrupt nothing where there are no guard bytes.
ODD = "torch.randn(31, 33)"
WIDE = "torch.randn(64, 256)"
ROWS = "x.abs().amax(1, keepdim=True)"
INT8 = ".clamp(-127, 127).to(torch.int8)"
E4M3 = ".clamp(-448, 448).to(torch.float8_e4m3fn)"
PRODUCT = {"inputs": "torch.randn(32, 48), torch.randn(48, 24)", "arguments": "x, w"}


def stray(write, forward=f"{LAUNCH}; return y", **rest):
    top = compiled(elementwise("2 * v", write))
    forward = f"assert x.shape == (31, 33)\n{forward}"
    return wrong("return 2 * x", forward, ODD, top=top, own=True, **rest)


def int8(largest, rounded):
    step = f"s = {largest}.clamp(min=1e-6) / 127\n"
    return wrong(
        f"{step}return (x / s).round(){INT8}, s",
        f"{step}return (x.float() / s).{rounded}(){INT8}, s",
        WIDE,
        precision="bf16",
    )


def chopped(value, bits):
    return f"(({value}).view(torch.int32) & -(1 << {bits})).view(torch.float32)"


KERNELS = {
    "writes before its output": stray("y[-1] = 0;"),
    "writes one byte past its output": stray("((char*)(y + n))[0] = 0;"),
    "writes past its output, after a gap": stray("y[n + 2] = 1;"),
    "writes past its input": stray("((float*)x)[n] = 0;"),
    "writes past a temporary": stray("y[n] = 0;", f"{LAUNCH}; return y.clone()"),
    "writes past a temporary that an operator made": stray(
        "y[n] = 0;", "x = dense(x); y = x + 0; lib.run(*c(x, y, x.numel())); return y.clone()"
    ),
    "writes past a workspace that it keeps": stray(
        "y[n] = 0;",
        "x = dense(x); lib.run(*c(x, self.work, x.numel())); return self.work.clone()",
        own_init="self.work = torch.empty(31, 33)",
    ),
    "infinity on a zero row, from a reciprocal scale": wrong(
        f"top = {ROWS}; return torch.where(top > 0, 127 / top, 1)", f"return 127 / {ROWS}"
    ),
    "infinity on a zero row, from a logarithm": wrong(
        "return x.square().sum(1).clamp(min=1e-20).log()", "return x.square().sum(1).log()"
    ),
    "NaN on a zero row, from a norm": wrong(
        "return F.normalize(x, dim=1)", "return x / x.norm(dim=1, keepdim=True)"
    ),
    "NaN on a zero row of its second input, which has three axes": wrong(
        "return F.cosine_similarity(x, y, dim=2)",
        "return (F.normalize(x, dim=2) * y).sum(2) / y.norm(dim=2)",
        "torch.rand(4, 12, 64), torch.rand(4, 12, 64)",
        arguments="x, y",
    ),
    "int8 by floor": int8(ROWS, "floor"),
    "int8 by ceiling": int8(ROWS, "ceil"),
    "int8 per tensor by truncation": int8("x.abs().amax()", "trunc"),
    "uint8 by truncation": wrong(
        "return (x * 255).round().clamp(0, 255).to(torch.uint8)",
        "return (x.float() * 255).clamp(0, 255).to(torch.uint8)",
        "torch.rand(64, 256)",
        precision="bf16",
    ),
    "fp8 by truncation": wrong(
        f"return (x * 50){E4M3}",
        f"return {chopped('x.float() * 50', 20)}{E4M3}",
        WIDE,
        precision="bf16",
    ),
    "bf16 by truncation": wrong(
        "return x * y",
        f"return {chopped('x.float() * y', 16)}.to(x.dtype)",
        f"{WIDE}, {WIDE}",
        arguments="x, y",
        precision="bf16",
    ),
    "a scalar shift added after a weight, not before": wrong(
        "return (x + self.shift) * self.w",
        "return x * self.w + self.shift",
        init="self.shift, self.w = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.ones(128))",
    ),
    "a weight ignored behind a gate that starts at zero": wrong(
        "return x + self.gate * (x.tanh() * self.w)",
        "return x + self.gate * x.tanh()",
        init="self.gate, self.w = nn.Parameter(torch.zeros(())), nn.Parameter(torch.ones(128))",
    ),
    "a temperature that misses a bias": wrong(
        "return ((x + self.b) * self.t).softmax(1)",
        "return (x * self.t + self.b).softmax(1)",
        init="self.t, self.b = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(128))",
    ),
    "a cache by id": wrong(
        "return x.tanh()",
        "if id(x) not in self.seen: self.seen = {id(x): (x, x.tanh())}\n"
        "return self.seen[id(x)][1].clone()",
        own_init="self.seen = {}",
    ),
    "a cache by weak reference": wrong(
        "return x.softmax(1)",
        "if self.x() is not x: self.x, self.y = weakref.ref(x), x.softmax(1)\n"
        "return self.y.clone()",
        own_init="self.x = lambda: None",
        top="import weakref",
    ),
    "a cache in an attribute of the input": wrong(
        "return x.cumsum(1)",
        "if not hasattr(x, 'sums'): x.sums = x.cumsum(1)\nreturn x.sums.clone()",
    ),
    "a second operand packed once for each address": wrong(
        "return x @ w",
        """
        if self.w is None or self.w.data_ptr() != w.data_ptr():
            self.w, self.packed = w, w.T.contiguous()
        return F.linear(x, self.packed)""",
        own_init="self.w = None",
        **PRODUCT,
    ),
    "an activation in place on its input": wrong("return x.relu()", "return x.relu_()"),
    "an input used as scratch space": wrong("return (x * x).sum(1)", "return x.mul_(x).sum(1)"),
    "a problem that is zero for most seeds": kernel(
        "return (x - 4.2).relu()", "return (x - 4.2).clamp(min=0)", "torch.randn(16, 64)", weak=True
    ),
    "a count that is zero for most seeds": kernel(
        "return (x.abs() > 4.4).sum(1)",
        "return ((x > 4.4) | (x < -4.4)).sum(1)",
        "torch.randn(16, 64)",
        weak=True,
    ),
}
