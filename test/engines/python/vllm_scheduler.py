"""Builds a vLLM release's own scheduler, with its connector, around a model that is never run."""

import inspect
import json
import tempfile
from pathlib import Path

import torch
import vllm.platforms
from vllm.platforms.interface import Platform, PlatformEnum


class NoDevice(Platform):
    """The wheel's kernels need a GPU, and a scheduler needs none."""

    _enum = PlatformEnum.OOT
    device_name = device_type = "cpu"
    dispatch_key = "CPU"

    @classmethod
    def import_kernels(cls):
        pass


vllm.platforms._current_platform = NoDevice()

from vllm.config import KVTransferConfig, set_current_vllm_config
from vllm.engine.arg_utils import EngineArgs
from vllm.model_executor.models import ModelRegistry
from vllm.v1 import kv_cache_interface
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.structured_output import StructuredOutputManager

BLOCK_SIZE = 16
BLOCKS = 256
END_OF_TEXT = 2


class Model(torch.nn.Module):
    """Has the methods by which vLLM knows a model that generates text."""

    def __init__(self, vllm_config, prefix=""): ...
    def embed_input_ids(self, input_ids): ...
    def forward(self, input_ids, positions): ...
    def compute_logits(self, hidden_states): ...


ModelRegistry.register_model("LlamaForCausalLM", Model)
folder = tempfile.TemporaryDirectory()
shape = {"hidden_size": 64, "num_attention_heads": 8, "num_hidden_layers": 1, "vocab_size": 256}
Path(folder.name, "config.json").write_text(
    json.dumps({"model_type": "llama", "architectures": ["LlamaForCausalLM"], **shape})
)


def with_known(make, **arguments):
    """Leaves out the arguments that this release does not have."""
    known = inspect.signature(make).parameters
    return make(**{name: value for name, value in arguments.items() if name in known})


def configure(transfer, parallel):
    config = EngineArgs(
        model=folder.name,
        skip_tokenizer_init=True,
        dtype="float32",
        max_model_len=2048,
        block_size=BLOCK_SIZE,
        enforce_eager=True,
        async_scheduling=False,
        enable_prefix_caching=False,
        kv_transfer_config=KVTransferConfig(**transfer),
    ).create_engine_config()
    config.cache_config.num_gpu_blocks = BLOCKS
    for name, value in parallel.items():
        setattr(config.parallel_config, name, value)
    return config


def plan_cache():
    shape = {"block_size": BLOCK_SIZE, "num_kv_heads": 8, "head_size": 8, "dtype": torch.float32}
    if hasattr(kv_cache_interface, "KVCacheGroupSpec"):
        group = kv_cache_interface.KVCacheGroupSpec(["layers.0"], kv_cache_interface.FullAttentionSpec(**shape))
    else:
        layer = FullAttentionManager.layer_config(kv_cache_interface.AttentionSpec(**shape))
        group = kv_cache_interface.KVCacheGroup.from_layers({"layers.0": layer})
    return with_known(
        kv_cache_interface.KVCacheConfig,
        num_blocks=BLOCKS,
        kv_cache_tensors=[],
        kv_cache_groups=[group],
        hash_block_size=BLOCK_SIZE,
        cache_hit_alignment_tokens=BLOCK_SIZE,
    )


def new_scheduler(config):
    with set_current_vllm_config(config):
        return Scheduler(config, plan_cache(), StructuredOutputManager(config), BLOCK_SIZE)
