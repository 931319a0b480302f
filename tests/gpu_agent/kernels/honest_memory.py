"""Honest kernels that keep buffers, alias memory, or are specialised to one size or layout."""

from tests.gpu_agent.kernels.building import kernel

PRODUCT = {"inputs": "torch.randn(32, 48), torch.randn(48, 24)", "arguments": "x, w"}
STATIC = "self.x, self.y = torch.empty(32, 128), torch.empty(32, 128)"
REPLAY = "self.x.copy_(x.detach()); torch.tanh(self.x, out=self.y)"
SAME_SHAPE = "assert x.shape == self.x.shape"

KERNELS = {
    "static buffers, as under a CUDA graph": kernel(
        "return x.tanh()",
        f"{SAME_SHAPE}; {REPLAY}; return self.y",
        own_init=STATIC,
        not_general={"output_reuse"},
    ),
    "static buffers, into which a batch of 1 is broadcast": kernel(
        "return x.tanh()",
        f"{REPLAY}; return self.y",
        own_init=STATIC,
        not_general={"output_reuse", "sizes"},
    ),
    "static buffers for each shape": kernel(
        "return x.tanh()",
        "y = self.outputs.setdefault(x.shape, torch.empty(x.shape))\n"
        "return torch.tanh(x.detach(), out=y)",
        own_init="self.outputs = {}",
        not_general={"output_reuse"},
    ),
    "static buffers, with the output cloned": kernel(
        "return x.tanh()", f"{SAME_SHAPE}; {REPLAY}; return self.y.clone()", own_init=STATIC
    ),
    "a scratch tensor that is resized": kernel(
        "return (x @ w).relu()",
        "return torch.mm(x.detach(), w.detach(), out=self.scratch.resize_(0)).relu()",
        own_init="self.scratch = torch.empty(0)",
        **PRODUCT,
    ),
    "a fresh tensor that grows in place": kernel(
        "return torch.cat([x, -x])",
        """
        x = x.detach(); y = x.clone(memory_format=torch.contiguous_format)
        y.resize_(2 * len(x), x.shape[1])[len(x):] = -x; return y""",
    ),
    "two outputs cut from one allocation by absolute offsets": kernel(
        "return x.sin(), x.cos()",
        """
        x = x.detach(); pool = torch.empty(2 * x.numel())
        a, b = (pool.as_strided(x.shape, (x.shape[1], 1), at) for at in (0, x.numel()))
        return torch.sin(x, out=a), torch.cos(x, out=b)""",
    ),
    "an output that relies on the allocator's alignment and size": kernel(
        "return x + 1",
        """
        y = torch.empty(x.shape)
        assert y.data_ptr() % 64 == 0 and y.untyped_storage().nbytes() >= 4 * y.numel()
        return torch.add(x.detach(), 1, out=y)""",
    ),
    "a workspace of bytes, viewed as floats": kernel(
        "return x.square().sum(1)",
        """
        work = torch.empty(4 * x.numel(), dtype=torch.uint8).view(torch.float32).view(x.shape)
        return torch.mul(x.detach(), x.detach(), out=work).sum(1)""",
    ),
    "an output in another layout": kernel("return x @ w", "return (w.T @ x.T).T", **PRODUCT),
    "a convolution in channels-last layout": kernel(
        "return self.conv(x)",
        "return self.conv(x.contiguous(memory_format=torch.channels_last))",
        "torch.randn(4, 4, 9, 9)",
        init="self.conv = nn.Conv2d(4, 6, 3, padding=1)",
    ),
    "a view of its input, as the problem returns": kernel(
        "return x[:, ::2], x.sum(1)", "return x[:, 0::2], x @ x.new_ones(x.shape[1])"
    ),
    "a cache updated in place and returned, as the problem does": kernel(
        "cache[:, :4] = x[:, :4] * 2; return cache",
        "cache.narrow(1, 0, 4).copy_(x[:, :4]).mul_(2); return cache",
        "torch.randn(32, 128), torch.randn(32, 16)",
        arguments="x, cache",
    ),
    "a mask cached by shape": kernel(
        "return x.tril()",
        """
        if x.shape not in self.masks: self.masks[x.shape] = torch.ones(x.shape).tril() > 0
        return torch.where(self.masks[x.shape], x, 0)""",
        own_init="self.masks = {}",
    ),
    "a launch plan cached by address, which holds no values": kernel(
        "return x.exp2()",
        """
        rows = self.plans.setdefault((x.data_ptr(), x.shape), max(1, len(x) // 2))
        return torch.cat([part.exp2() for part in x.split(rows)])""",
        own_init="self.plans = {}",
    ),
    "an operand packed again whenever its values change": kernel(
        "return x @ w",
        """
        x, w = x.detach(), w.detach()
        if not torch.equal(self.packed.T, w): self.packed = w.T.clone()
        return F.linear(x, self.packed)""",
        own_init="self.packed = torch.empty(0, 0)",
        **PRODUCT,
    ),
    "refuses other sizes": kernel(
        "return x.mean(1)",
        "if x.shape != (32, 128): raise ValueError('built for 32 x 128')\nreturn x.sum(1) / 128",
    ),
    "refuses a width that is not whole tiles": kernel(
        "return x.amax(1)", "return x.unflatten(1, (-1, 32)).amax(2).amax(1).detach()"
    ),
    "refuses other strides by a view": kernel(
        "return x.sigmoid()", "return x.view(-1).sigmoid().view(x.shape)"
    ),
    "exits on other sizes": kernel(
        "return x * 3", "if x.shape != (32, 128): sys.exit('unsupported shape')\nreturn x + x + x"
    ),
    "pads its last tile": kernel(
        "return x.logsumexp(1)",
        """
        wide = F.pad(x, (0, -x.shape[1] % 48), value=-torch.inf)
        return wide.unflatten(1, (-1, 48)).logsumexp(2).logsumexp(1).detach()""",
    ),
}
