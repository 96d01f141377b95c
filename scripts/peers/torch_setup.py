"""The torch settings that the deep baselines share."""

import numpy as np
import torch


def configure_torch() -> None:
    """Seed torch and NumPy, and select the fastest single-thread CPU settings, for fair timings."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # applies only if the CPU has bfloat16
    torch.manual_seed(0)
    np.random.seed(0)
