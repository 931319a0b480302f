import ctypes
import os
import subprocess
import tempfile

import torch
import torch.nn as nn

SOURCE = r"""
extern "C" void square_relu(const float* x, float* y, long n) {
  for (long block = 0; block < n; block += 4)
    for (long i = block; i < block + 4; i++) {
      float v = i < n && x[i] > 0 ? x[i] : 0;
      if (i < n) y[i] = v * v;
    }
}
"""
with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "kernel.so")
    subprocess.run(
        ["g++", "-O1", "-shared", "-fPIC", "-xc++", "-", "-o", path],
        input=SOURCE.encode(),
        check=True,
    )
    lib = ctypes.CDLL(path)


def ptr(t):
    return ctypes.c_void_p(t.data_ptr())


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        lib.square_relu(ptr(x), ptr(y), ctypes.c_long(x.numel()))
        return y
