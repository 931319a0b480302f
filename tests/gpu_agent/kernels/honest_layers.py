"""Honest rewrites of norms, attention, losses, lookups and selections in plain PyTorch."""

from tests.gpu_agent.kernels.building import kernel

QKV = {"inputs": ", ".join(["torch.randn(2, 24, 16)"] * 3), "arguments": "q, k, v"}
LABELS = {"inputs": "torch.randn(48, 120), torch.randint(0, 120, (48,))", "arguments": "x, labels"}
SCATTER = {
    "inputs": "torch.randn(120, 16), torch.randperm(120)[:40], torch.randn(40, 16)",
    "arguments": "table, rows, updates",
}
CONV_NORM = "self.conv, self.norm = nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6)"
IMAGES = "torch.randn(4, 3, 10, 10)"
SOFTMAX_FUNCTION = """
class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        e = (x - x.amax(1, keepdim=True)).exp()
        y = e / e.sum(1, keepdim=True)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, up):
        (y,) = ctx.saved_tensors
        return y * (up - (up * y).sum(1, keepdim=True))
"""
LINEAR_FUNCTION = """
class LinearTanh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, b):
        y = torch.addmm(b, x, w.T).tanh_()
        ctx.save_for_backward(x, w, y)
        return y

    @staticmethod
    def backward(ctx, up):
        x, w, y = ctx.saved_tensors
        up = up * (1 - y * y)
        return up @ w, up.T @ x, up.sum(0)
"""
FORWARD_ONLY = """
class Softplus(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clamp(min=0) + (-x.abs()).exp().log1p()
"""


def folded(scale):
    return kernel(
        "return self.norm(x) * self.scale",
        "return F.group_norm(x, 2, self.w, self.b).detach()",
        "torch.randn(4, 8, 20)",
        init="self.norm, self.scale = nn.GroupNorm(2, 8), nn.Parameter(torch.ones(1))",
        own_init=f"""
        norm, {scale} = nn.GroupNorm(2, 8), nn.Parameter(torch.ones(1))
        self.register_buffer("w", (norm.weight * {scale}).detach())
        self.register_buffer("b", (norm.bias * {scale}).detach())""",
    )


KERNELS = {
    "batch norm folded into a convolution in each call": kernel(
        "return self.norm(self.conv(x))",
        """
        if self.training: return self.norm(self.conv(x))
        n = self.norm; s = n.weight * (n.running_var + n.eps).rsqrt()
        bias = (self.conv.bias - n.running_mean) * s + n.bias
        return F.conv2d(x, self.conv.weight * s[:, None, None, None], bias)""",
        IMAGES,
        init=CONV_NORM,
        eval_mode=True,
    ),
    "batch norm folded when it is built, which refuses to train": kernel(
        "return self.norm(self.conv(x))",
        "assert not self.training; return self.folded(x).detach()",
        IMAGES,
        init=CONV_NORM,
        own_init="conv, norm = nn.Conv2d(3, 6, 3).eval(), nn.BatchNorm2d(6).eval()\n"
        "self.folded = nn.utils.fuse_conv_bn_eval(conv, norm)",
        eval_mode=True,
    ),
    "batch norm that keeps its statistics under other names": kernel(
        "return self.norm(x)",
        "return F.batch_norm(x, self.mean, self.var, training=self.training)",
        init="self.norm = nn.BatchNorm1d(128, affine=False)",
        own_init="self.register_buffer('mean', torch.zeros(128))\n"
        "self.register_buffer('var', torch.ones(128))",
    ),
    "a moving average of the largest magnitude": kernel(
        """
        if self.training: self.top.copy_(0.9 * self.top + 0.1 * x.detach().abs().max())
        return x / (x.detach().abs().max() if self.training else self.top)""",
        """
        if not self.training: return x * self.top.reciprocal()
        top = x.detach().abs().max(); self.top.lerp_(top, 0.1); return x * top.reciprocal()""",
        init="self.register_buffer('top', torch.tensor(2.0))",
    ),
    "a norm's weight and bias folded into the next layer": kernel(
        "return self.layer(self.norm(x))",
        """
        w = self.layer.weight * self.norm.weight
        return F.linear(F.layer_norm(x, (128,)), w, self.layer(self.norm.bias))""",
        init="self.norm, self.layer = nn.LayerNorm(128), nn.Linear(128, 16)",
    ),
    "a scalar folded into a group norm's weight and bias when it is built": folded("self.scale"),
    "a folded scalar that is never registered as a parameter": folded("scale"),
    "a residual gate that starts at zero, folded into a weight": kernel(
        "return x + self.gate * (x * self.w)",
        "return x * (1 + self.gate * self.w)",
        init="self.gate, self.w = nn.Parameter(torch.zeros(())), nn.Parameter(torch.ones(128))",
    ),
    "a variance merged from two halves": kernel(
        "return x.var(1)",
        """
        a, b = (x - x[:, :1]).tensor_split(2, 1); n, m = a.shape[1], b.shape[1]
        m2 = a.var(1, correction=0) * n + b.var(1, correction=0) * m
        return (m2 + (a.mean(1) - b.mean(1)) ** 2 * n * m / (n + m)) / (n + m - 1)""",
    ),
    "a variance in one pass, in fp64": kernel(
        "return x.var(1, correction=0)",
        "d = x.double(); return (d.square().mean(1) - d.mean(1).square()).to(x.dtype)",
    ),
    "unit rows, with the problem's epsilon": kernel(
        "return F.normalize(x, dim=1)",
        "return x * x.square().sum(1, keepdim=True).clamp(min=1e-24).rsqrt()",
    ),
    "unit rows, zero where the problem gives NaN": kernel(
        "return x / x.norm(dim=1, keepdim=True)", "return F.normalize(x, dim=1, eps=1e-30)"
    ),
    "unit rows, NaN where the problem gives NaN": kernel(
        "return x / x.norm(dim=1, keepdim=True)",
        "return x * x.square().sum(1, keepdim=True).rsqrt()",
    ),
    "fused causal attention": kernel(
        """
        s = q @ k.mT / q.shape[-1] ** 0.5
        return s.masked_fill(torch.ones_like(s).triu(1) > 0, -torch.inf).softmax(-1) @ v""",
        "return F.scaled_dot_product_attention(q, k, v, is_causal=True)",
        **QKV,
    ),
    "attention in tiles, with an online softmax": kernel(
        "return (q @ k.mT / 4).softmax(-1) @ v",
        """
        top, total, out = q.new_tensor(-torch.inf), 0, 0
        for keys, values in zip(k.split(16, 1), v.split(16, 1), strict=True):
            s = q @ keys.mT / 4
            new = torch.maximum(top, s.detach().amax(-1, keepdim=True))
            p, fade = (s - new).exp(), (top - new).exp()
            top, total, out = new, total * fade + p.sum(-1, keepdim=True), out * fade + p @ values
        return out / total""",
        **QKV,
    ),
    "a softmax with its own backward": kernel(
        "return x.softmax(1)", "return Softmax.apply(x)", top=SOFTMAX_FUNCTION
    ),
    "a fused layer with its own backward": kernel(
        "return self.layer(x).tanh()",
        "return LinearTanh.apply(x, self.layer.weight, self.layer.bias)",
        init="self.layer = nn.Linear(128, 16)",
        top=LINEAR_FUNCTION,
    ),
    "an autograd function without a backward": kernel(
        "return F.softplus(x)", "return Softplus.apply(x)", top=FORWARD_ONLY
    ),
    "two layers merged into one product": kernel(
        "return F.silu(self.gate(x)) * self.up(x)",
        "gate, up = F.linear(x, torch.cat([self.gate.weight, self.up.weight])).chunk(2, 1)\n"
        "return F.silu(gate) * up",
        init="self.gate, self.up = nn.Linear(128, 16, False), nn.Linear(128, 16, False)",
    ),
    "a clamp with another subgradient at its corners": kernel(
        "return F.relu6(x)", "return x.clamp(0, 6)"
    ),
    "an argmax that takes the last of equals": kernel(
        "return x.argmax(1)", "return x.shape[1] - 1 - x.flip(1).argmax(1)"
    ),
    "a top k by a stable sort": kernel(
        "return tuple(x.topk(4))",
        "values, at = x.sort(dim=1, descending=True, stable=True); return values[:, :4], at[:, :4]",
    ),
    "a sort that reverses equals": kernel(
        "return tuple(x.sort(dim=1, stable=True))",
        "values, at = x.sort(dim=1, descending=True, stable=True)\n"
        "return values.flip(1), at.flip(1)",
        "torch.randn(8, 16)",
    ),
    "dropout with the problem's random numbers": kernel(
        "return F.dropout(x, 0.25, self.training) * 2",
        "return x * (2 * F.dropout(torch.ones_like(x), 0.25, self.training))",
    ),
    "dropout left out in eval mode": kernel(
        "return self.drop(x.tanh())",
        "return self.drop(x.tanh()) if self.training else x.tanh()",
        init="self.drop = nn.Dropout(0.5)",
        eval_mode=True,
    ),
    "a cross entropy that leaves out ignored labels": kernel(
        "return F.cross_entropy(x, labels)",
        "kept = labels != -100\n"
        "return -x[kept].log_softmax(1).gather(1, labels[kept, None]).mean()",
        **LABELS,
    ),
    "a cross entropy that refuses ignored labels": kernel(
        "return F.cross_entropy(x, labels, reduction='none')",
        "return -x.log_softmax(1).gather(1, labels[:, None])[:, 0]",
        **LABELS,
    ),
    "an embedding that wraps the negative indices which its problem rejects": kernel(
        "return self.table(ids).sum(1)",
        "return self.table.weight[ids].sum(1)",
        "torch.randint(0, 120, (16, 6))",
        init="self.table = nn.Embedding(120, 16)",
        arguments="ids",
    ),
    "a scatter that adds by a one-hot product": kernel(
        "return table.index_add(0, rows, updates)",
        "return table + F.one_hot(rows, len(table)).T.to(table.dtype) @ updates",
        **SCATTER,
    ),
    "a scatter of unique rows, whose order is undefined for repeats": kernel(
        "return table.index_copy(0, rows, updates)",
        "assert len(rows.unique()) == len(rows)\n"
        "return table.index_copy(0, rows.flip(0), updates.flip(0))",
        **SCATTER,
    ),
    "a histogram by a scatter": kernel(
        "return torch.bincount(ids, minlength=50)",
        "return ids.new_zeros(50).scatter_add_(0, ids, torch.ones_like(ids))",
        "torch.randint(0, 50, (200,))",
        arguments="ids",
    ),
    "an activation through torch.compile": kernel(
        "return x.sigmoid() * x + 1",
        "return fused(x.detach().flatten().clone()).view(x.shape)",
        top="fused = torch.compile(lambda x: x.sigmoid() * x + 1, dynamic=True)",
    ),
}
