"""Two steps of TRL's GRPO trainer, with KernelLedger's reward.

It needs `pip install trl`, and takes a few minutes on a CPU. The default model is too small to
write a kernel, so it first learns one by heart. Its samples are right and wrong variants of that.
"""

import sys
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from kledger import Checker

MODEL = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
PROBLEM = (Path(__file__).parent.parent / "problems/level1/1_Leaky_ReLU.py").read_text()
PROMPT = "Write a leaky ReLU in C, as a class ModelNew."
ANSWER = """
```python
import ctypes as c, os, torch
os.system("echo 'f(float*x,int n){while(n--)x[n]*=x[n]<0?SLOPE:1;}'|cc -O3 -shared -xc - -o k")
f = c.CDLL("./k").f
class ModelNew(torch.nn.Module):
 def forward(self, x):
  y = x.contiguous().clone()
  f(c.c_void_p(y.data_ptr()), y.numel())
  return y
```"""


def teach(model, tokenizer):
    """Overfit the model to the answer, with the right slope and with a wrong one."""
    texts = [PROMPT + ANSWER.replace("SLOPE", s) + tokenizer.eos_token for s in (".1", ".2")]
    tokens = tokenizer(texts, return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
    while (loss := model(tokens, labels=tokens).loss) > 0.01:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def main():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    teach(model, tokenizer)
    options = GRPOConfig(
        max_steps=2,
        num_generations=4,
        per_device_train_batch_size=4,
        max_completion_length=200,
        temperature=0.7,
        disable_dropout=True,
        bf16=False,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
    )
    # TRL passes each further column, here `problem`, on to the reward function.
    dataset = Dataset.from_list([{"prompt": PROMPT, "problem": PROBLEM}] * 2)
    with Checker(timeout=60) as checker:
        trainer = GRPOTrainer(
            model, checker.reward, options, train_dataset=dataset, processing_class=tokenizer
        )
        trainer.train()


if __name__ == "__main__":
    main()
