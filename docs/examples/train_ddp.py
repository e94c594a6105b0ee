"""Fits a line with DistributedDataParallel. Run it with `mpirun -np 2 python train_ddp.py`."""

import roundel.torch
import torch

roundel.torch.init_process_group()  # instead of torch.distributed.init_process_group(...)
rank = torch.distributed.get_rank()
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(200):
    x = torch.rand(32, 1, device=device) * 2 - 1
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
    optimizer.step()
print(f"rank {rank}: y = {model.module.weight.item():.2f} x + {model.module.bias.item():.2f}")
