"""mlstore run horovod@0.28.1 -- horovodrun -np 2 --gloo python allreduce.py"""

import horovod.torch as hvd
import torch

hvd.init()
print("sum", hvd.allreduce(torch.tensor([hvd.rank() + 1]), op=hvd.Sum).item())
