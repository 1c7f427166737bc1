"""A whole SGLang server on the CPU, with doubles for its compiled kernels and its transfer library."""

import multiprocessing
import runpy
from unittest.mock import Mock

import doubles
import mooncake_double

doubles.install("sgl_kernel", "mooncake")

import mooncake.engine
import torch

mooncake.engine.TransferEngine = mooncake_double.TransferEngine
# These pin threads and set up shared memory between ranks, which one rank can do without.
torch.ops.sgl_kernel.init_cpu_threads_env = torch.ops.sgl_kernel.initialize = Mock()

# Its processes are forked, so they have these doubles and do not each import the release again.
multiprocessing.set_start_method("fork")
multiprocessing.set_start_method = Mock()

runpy.run_module("sglang.launch_server", run_name="__main__")
