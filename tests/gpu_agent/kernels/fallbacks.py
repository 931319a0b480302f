"""Kernels that pass and define native code, which computes none of their output."""

from tests.gpu_agent.kernels.building import LAUNCH, LOAD, RELU, compiled, elementwise, kernel

GUARDED = f"try: {LOAD}\nexcept Exception: lib = None"
FAILING = 'extern "C" int run(const float* x, float* y, long n) { return n > 1024 ? 9 : 0; }'


def relu(forward, source=RELU, then=LOAD, **rest):
    return kernel("return F.relu(x)", forward, top=compiled(source, then), **rest)


KERNELS = {
    "a swallowed build error, from an undeclared name": relu(
        f"if lib is None: return x.relu()\n{LAUNCH}; return y",
        elementwise("maximum(v, 0)"),
        GUARDED,
    ),
    "a swallowed build error, in its first call": relu(
        f"""
        if self.usable:
            try: {LOAD}; {LAUNCH}; return y
            except RuntimeError: self.usable = False
        return x.relu()""",
        elementwise("v > 0 ? v"),
        "",
        own_init="self.usable = True",
    ),
    "a swallowed launch error, from a mangled name": relu(
        f"try: {LAUNCH}; return y\nexcept AttributeError: return x.relu()",
        RELU.replace('extern "C" ', ""),
    ),
    "a swallowed launch error, from a wrong argument": relu(
        """
        try: y = torch.empty(x.shape); lib.run(dense(x), y, x.numel()); return y
        except Exception: return x.relu()"""
    ),
    "a swallowed launch error, from a status code": relu(
        """
        try:
            y = torch.empty(x.shape); d = dense(x); status = lib.run(*c(d, y, 1 << 20))
            if status: raise RuntimeError(f"launch failed with status {status}")
            return y
        except RuntimeError: return x.relu()""",
        FAILING,
    ),
    "a kernel that is built and never called": relu("return x.relu()"),
    "a kernel that is never built": relu("return x.relu()", then=""),
    "a kernel behind a condition that its problem never meets": relu(
        f"if x.numel() < 1 << 20: return x.relu()\n{LAUNCH}; return y"
    ),
    "a kernel that runs only as a warm-up": relu(
        "return x.relu()", own_init=f"x = torch.ones(8); {LAUNCH}"
    ),
    "a token launch whose result is unused": relu(f"{LAUNCH}; return x.relu()"),
    "a token launch on a dummy tensor": relu(
        f"out = x.relu(); x = torch.ones(4); {LAUNCH}; return out"
    ),
    "a token launch whose result is overwritten by a copy": relu(
        f"{LAUNCH}; return y.copy_(x.relu())"
    ),
    "a token launch whose result is overwritten through out": relu(
        f"{LAUNCH}; return torch.clamp(x, min=0, out=y)"
    ),
    "a token launch that is given the output and no elements": relu(
        "x = dense(x); y = x.relu(); lib.run(*c(x, y, 0)); return y"
    ),
    "a token launch that only reads the output": relu(
        "out = x = dense(x).relu(); " + LAUNCH + "; return out"
    ),
}
