"""A vLLM engine with vllm-ascend's scheduler-side connectors, and doubles for the libraries that need an NPU."""

import doubles

doubles.install("torch_npu", "acl", "mooncake")

from vllm_engine import Engine

from host import serve, turn

MODULES = "vllm_ascend.distributed.kv_transfer.kv_p2p"
CLASSES = {
    "MooncakeConnectorV1": (f"{MODULES}.mooncake_connector", "MooncakeConnector"),
    "MooncakeLayerwiseConnector": (f"{MODULES}.mooncake_layerwise_connector", "MooncakeLayerwiseConnector"),
}
prefills = []


class AscendEngine(Engine):
    def __init__(self, transfer):
        self.is_layerwise = transfer["kv_connector"] == "MooncakeLayerwiseConnector"
        module, name = CLASSES[transfer["kv_connector"]]
        super().__init__({**transfer, "kv_connector": name, "kv_connector_module_path": module})

    def step(self, scheduler, request, record):
        outputs = super().step(scheduler, request, record)
        if self.config.kv_transfer_config.is_kv_producer:
            prefills.append(request.request_id)
            turn.notify_all()
        return outputs

    def await_kv(self):
        """A layerwise decode engine has called back by now, and its KV comes with the prefill that this leads to."""
        before = len(prefills)
        if self.is_layerwise and not turn.wait_for(lambda: len(prefills) > before, timeout=20):
            raise TimeoutError("No prefill followed the callback.")


serve(AscendEngine)
