"""A candidate with native code of its own, which builds in a tenth of a second."""

ADDS_ONE = """
import ctypes, subprocess, torch

SOURCE = b"void add_one(float *x, float *y, long n) { while (n--) y[n] = x[n] + 1; }"
subprocess.run("cc -O2 -shared -fPIC -xc - -o add.so".split(), input=SOURCE, check=True)
add_one = ctypes.CDLL("./add.so").add_one
add_one.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_long

class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        add_one(x.data_ptr(), y.data_ptr(), x.numel())
        return y
"""
