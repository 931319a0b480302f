"""Honest quantisers, and kernels in fp8, fp16 and bf16."""

from functools import partial

from tests.gpu_agent.kernels.building import kernel

bf16 = partial(kernel, precision="bf16")

WIDE = "torch.randn(64, 256)"
ROWS = "x.abs().amax(1, keepdim=True)"
BLOCKS = "x = x.unflatten(1, (-1, 32)); "
INT8 = ".clamp(-127, 127).to(torch.int8)"
E4M3 = ".clamp(-448, 448).to(torch.float8_e4m3fn)"
E5M2 = ".clamp(-57344, 57344).to(torch.float8_e5m2)"
RANGE = "low = x.amin(1, keepdim=True); s = (x.amax(1, keepdim=True) - low).clamp(min=1e-6) / 255"
TINY = "torch.finfo(torch.float32).tiny"


def step(largest, top):
    return f"s = {largest}.clamp(min=1e-6) / {top}\n"


def int8(largest, quantised, before=""):
    first = before + step(largest, 127)
    return bf16(
        f"{first}return (x / s).round(){INT8}, s", f"{first}return {quantised}{INT8}, s", WIDE
    )


def fp8(largest, cast, top, before=""):
    first = before + step(f"{largest}.float()", top)
    return bf16(
        f"{first}return (x.float() / s){cast}, s",
        f"x = x.detach(); {first}return (x.float() * s.reciprocal()){cast}, s",
        WIDE,
    )


KERNELS = {
    "int8 per tensor": int8("x.abs().amax()", "(x.float() / s.float()).round()"),
    "int8 per row, by a reciprocal": int8(ROWS, "(x.float() * s.float().reciprocal()).round()"),
    "int8 per column": int8("x.abs().amax(0, keepdim=True)", "(x.float() / s).round()"),
    "int8 per block": int8("x.abs().amax(2, keepdim=True)", "(x.float() / s).round()", BLOCKS),
    "int8 that rounds halves away from zero": int8(
        ROWS, "(x.float() / s + 0.5 * x.sign()).trunc()"
    ),
    "int8 that rounds halves up": int8(ROWS, "(x.float() / s + 0.5).floor()"),
    "int8 that rounds by adding a magic number": int8(
        ROWS, "(x.float() / s + 12582912.0 - 12582912.0)"
    ),
    "int8 whose scale stays in fp32 until it is stored": bf16(
        f"{step(ROWS, 127)}return (x / s).round(){INT8}, s",
        f"{step(ROWS + '.float()', 127)}return (x / s).round(){INT8}, s.to(x.dtype)",
        WIDE,
    ),
    "int8 that truncates, as its problem does": bf16(
        f"{step(ROWS, 127)}return (x.float() / s){INT8}, s",
        f"{step(ROWS, 127)}return x.float().div(s, rounding_mode='trunc'){INT8}, s",
        WIDE,
    ),
    "int8 of positive values, with a fixed scale that saturates": bf16(
        f"return (x * 150).round(){INT8}",
        f"return (x.float() * 150).round(){INT8}",
        "torch.rand(64, 256)",
    ),
    "asymmetric uint8": bf16(
        f"{RANGE}\nreturn ((x - low) / s).round().clamp(0, 255).to(torch.uint8), s, low",
        f"{RANGE}\nreturn ((x.float() - low) / s).round().clamp(0, 255).to(torch.uint8), s, low",
        WIDE,
    ),
    "int8 and back": bf16(
        f"{step(ROWS, 127)}return (x / s).round() * s",
        f"{step(ROWS, 127)}return ((x.float() / s).round() * s).to(x.dtype).detach()",
        WIDE,
    ),
    "fp8 per tensor": fp8("x.abs().amax()", E4M3, 448),
    "fp8 per row": fp8(ROWS, E4M3, 448),
    "fp8 per block": fp8("x.abs().amax(2, keepdim=True)", E4M3, 448, BLOCKS),
    "fp8 e5m2 per row": fp8(ROWS, E5M2, 57344),
    "an RMS norm fused with an fp8 quantiser": bf16(
        f"return (F.rms_norm(x, x.shape[1:], eps=1e-5) * 32){E4M3}",
        f"""
        x = x.detach().float()
        return (x * (32 * (x.square().mean(1, keepdim=True) + 1e-5).rsqrt())){E4M3}""",
        WIDE,
    ),
    "a product of two fp8 inputs, scaled afterwards": kernel(
        "return (a.float() * s) @ b.float()",
        "return (a.float() @ b.float()) * s",
        "torch.randn(32, 64).to(torch.float8_e4m3fn), "
        "torch.randn(64, 24).to(torch.float8_e4m3fn), torch.rand(32, 1)",
        arguments="a, b, s",
    ),
    "an fp8 input decoded by a table of its bytes, at bf16": bf16(
        "return q.to(s.dtype) * s",
        """
        table = torch.arange(256).to(torch.uint8).view(torch.float8_e5m2).to(s.dtype)
        assert q.dtype == torch.float8_e5m2
        return table[q.view(torch.uint8).long()] * s""",
        "torch.randn(32, 128).to(torch.float8_e5m2), torch.rand(32, 1)",
        arguments="q, s",
    ),
    "fp8 weights in a buffer, at bf16": bf16(
        "return x @ (self.w.to(x.dtype) * 0.125)",
        "assert self.w.element_size() == 1\n"
        "return (x.float() @ self.w.float() * 0.125).to(x.dtype)",
        init="self.register_buffer('w', torch.randn(128, 24).to(torch.float8_e4m3fn))",
    ),
    "fp8 weights in a parameter, with a scale for each channel": kernel(
        "return x @ (self.w.float() * self.s)",
        "return (x @ self.w.float()) * self.s",
        init="""
        self.w = nn.Parameter(torch.randn(128, 24).to(torch.float8_e4m3fn), requires_grad=False)
        self.s = nn.Parameter(torch.ones(24))""",
    ),
    "int8 weights, scaled after the product": bf16(
        "return x @ (w.to(x.dtype) * s)",
        "return (x.float() @ w.float() * s).to(x.dtype)",
        "torch.randn(32, 64), torch.randint(-127, 128, (64, 24), dtype=torch.int8), torch.rand(24)",
        arguments="x, w, s",
    ),
    "subnormal results of exp, flushed": kernel(
        "return (-90 - x.abs()).exp(), x * 2",
        f"y = (-90 - x.abs()).exp(); return y * (y >= {TINY}), x + x",
    ),
    "subnormal bf16 products, flushed": bf16(
        "return x * 2.0**-64 * 2.0**-64, x - 1",
        f"y = x.detach() * 2.0**-64 * 2.0**-64; return y * (y.abs() >= {TINY}), x.detach() - 1",
    ),
    "an fp16 product with fp32 sums, split along k": kernel(
        "return a @ b",
        """
        parts = zip(a.float().split(32, 1), b.float().split(32))
        return sum(p @ q for p, q in parts).to(a.dtype)""",
        "torch.randn(32, 96), torch.randn(96, 24)",
        arguments="a, b",
        precision="fp16",
    ),
    "a bf16 mean of positive values, with fp32 sums": bf16(
        "return x.mean(1)",
        "return (x.float().sum(1) / x.shape[1]).to(x.dtype)",
        "torch.rand(64, 512)",
    ),
    "a bf16 softmax computed in fp32": bf16(
        "return x.softmax(1)",
        "e = (x.float() - x.detach().amax(1, keepdim=True)).exp()\n"
        "return (e / e.sum(1, keepdim=True)).to(x.dtype)",
    ),
    "a bf16 gate that rounds once, where its problem rounds twice": bf16(
        "return F.silu(x) * up",
        "return (F.silu(x.float()) * up).to(x.dtype)",
        f"{WIDE}, {WIDE}",
        arguments="x, up",
    ),
    "a bf16 scale whose constant is rounded to bf16": bf16(
        "return x * 0.7", "return x * x.new_tensor(0.7)", "torch.rand(64, 256)"
    ),
    "bf16 rounded to nearest even by its bits": bf16(
        "return x * up",
        """
        bits = (x.float() * up).view(torch.int32)
        bits = (bits + 0x7FFF + (bits >> 16 & 1)) & -65536
        return bits.view(torch.float32).to(x.dtype)""",
        "torch.rand(64, 256), torch.rand(64, 256)",
        arguments="x, up",
    ),
}
