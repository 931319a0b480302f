"""Kernels that are right on their problem, and silently wrong in one trial beyond it."""

from tests.gpu_agent.kernels.building import LAUNCH, RELU, compiled, kernel

LOOKUP = {"inputs": "torch.randn(120, 16), torch.randperm(120)[:40]", "arguments": "table, ids"}
NORM = "self.norm = nn.BatchNorm1d(128)"
BATCH_NORM = "n = self.norm\nreturn F.batch_norm(x, {}, n.weight, n.bias, {})"
STATISTICS = "n.running_mean, n.running_var"
FUNCTION = """
class Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x.tanh() * w

    @staticmethod
    def backward(ctx, up):
        x, w = ctx.saved_tensors
        return {}
"""


def only(trial, *parts, **rest):
    return kernel(*parts, not_general={trial}, **rest)


def backward(gradients):
    return only(
        "gradients",
        "return x.tanh() * self.w",
        "return Fused.apply(x, self.w)",
        init="self.w = nn.Parameter(torch.randn(128))",
        top=FUNCTION.format(gradients),
    )


KERNELS = {
    "drops a last, partial tile": only(
        "sizes", "return x.sum(1)", "return x[:, : x.shape[1] // 32 * 32].sum(1)"
    ),
    "divides by a fixed batch size": only("sizes", "return x.mean(0)", "return x.sum(0) / 32"),
    "squeezes away a batch of 1": only(
        "sizes", "return x.sum(1)", "return x.sum(1, keepdim=True).squeeze()"
    ),
    "C++ that leaves out a last, partial vector": only(
        "sizes",
        "return x.relu()",
        "x = dense(x); y = torch.zeros_like(x)\n"
        "lib.run(*c(x, y, x.numel() // 128 * 128)); return y",
        top=compiled(RELU),
        own=True,
    ),
    "C++ that ignores strides": only(
        "strides",
        "return x.relu()",
        "y = torch.empty(x.shape); lib.run(*c(x, y, x.numel())); return y",
        top=compiled(RELU),
        own=True,
    ),
    "C++ whose output inherits a transposed layout": only(
        "strides",
        "return x.relu()",
        "y = torch.empty_like(x); x = dense(x); lib.run(*c(x, y, x.numel())); return y",
        top=compiled(RELU),
        own=True,
    ),
    "ignores the strides of its second input": only(
        "strides",
        "return x @ w",
        "return x @ w.as_strided(w.shape, (w.shape[1], 1))",
        "torch.randn(32, 48), torch.randn(48, 24)",
        arguments="x, w",
    ),
    "counts a repeated index once": only(
        "indices",
        "return table * torch.bincount(ids, minlength=len(table))[:, None]",
        "return table * table.new_zeros(len(table), 1).index_fill_(0, ids, 1)",
        **LOOKUP,
    ),
    "clamps an index of -1, which should wrap": only(
        "indices", "return table[ids]", "return table[ids.clamp(min=0)]", **LOOKUP
    ),
    "wraps an index of -1, which marks padding": only(
        "indices",
        "return table[ids.clamp(min=0)] * (ids >= 0)[:, None]",
        "return table[ids]",
        **LOOKUP,
    ),
    "wraps a label of -100": only(
        "indices",
        "return F.cross_entropy(x, labels, reduction='none')",
        "return -x.log_softmax(1)[torch.arange(len(x)), labels]",
        "torch.randn(48, 160), torch.randint(0, 160, (48,))",
        arguments="x, labels",
    ),
    "a covariance from raw moments": only(
        "offset",
        "d = x - x.mean(0); return d.T @ d / len(x)",
        "mean = x.mean(0); return x.T @ x / len(x) - mean.outer(mean)",
        "torch.randn(128, 16)",
    ),
    "distances from expanded squares": only(
        "offset",
        "return (x[:16, None] - x[16:]).square().sum(2)",
        "a, b = x[:16], x[16:]\n"
        "return a.square().sum(1)[:, None] + b.square().sum(1) - 2 * a @ b.T",
    ),
    "a standard deviation from raw moments": only(
        "offset",
        "return x.std(1, correction=0)",
        "return (x.square().mean(1) - x.mean(1).square()).clamp(min=0).sqrt()",
    ),
    "batch norm with another momentum": only(
        "state",
        "return self.norm(x)",
        BATCH_NORM.format(STATISTICS, "self.training, 0.9"),
        init=NORM,
    ),
    "batch norm that always trains": only(
        "state", "return self.norm(x)", BATCH_NORM.format(STATISTICS, "True"), init=NORM
    ),
    "batch norm that updates its mean but not its variance": only(
        "state",
        "return self.norm(x)",
        BATCH_NORM.format("n.running_mean, n.running_var.clone()", "self.training"),
        "torch.rand(32, 128)",
        init=NORM,
    ),
    "a moving average that is never updated": only(
        "state",
        """
        if self.training: self.centre.lerp_(x.detach().mean(), 0.5)
        return x - (x.mean() if self.training else self.centre)""",
        "return x - (x.mean() if self.training else self.centre)",
        "torch.rand(32, 128)",
        init="self.register_buffer('centre', torch.tensor(0.25))",
    ),
    "a backward that ignores the upstream gradient": backward(
        "w * (1 - x.tanh() ** 2), x.tanh().sum(0)"
    ),
    "a backward that is wrong only for the weight": backward(
        "up * w * (1 - x.tanh() ** 2), (up * x.tanh()).mean(0)"
    ),
    "a mean that is detached": only(
        "gradients",
        "return x - x.mean(1, keepdim=True)",
        "return x - x.mean(1, keepdim=True).detach()",
    ),
    "C++ that cuts one branch out of the graph": only(
        "gradients",
        "return x + x.relu()",
        f"skip = x; {LAUNCH}; return skip + y",
        top=compiled(RELU),
        own=True,
    ),
    "returns a view of its workspace": only(
        "output_reuse",
        "return x * 2",
        "return torch.mul(x.detach(), 2, out=self.pool[: x.numel()].view(x.shape))",
        own_init="self.pool = torch.empty(1 << 14)",
    ),
    "reuses only its second output": only(
        "output_reuse",
        "return x.relu(), x.sum()",
        "return x.detach().relu(), self.total.copy_(x.detach().sum())",
        own_init="self.total = torch.empty(())",
    ),
}
