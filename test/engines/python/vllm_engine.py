"""An engine made of a vLLM release's request models, scheduler and scheduler-side connector.

The workers are left out: no KV moves, and every transfer is reported done.
"""

import secrets
import uuid

import msgpack
from vllm_scheduler import END_OF_TEXT, configure, new_scheduler, with_known

import vllm
from host import serve, snapshot
from replies import reply_to
from vllm.distributed.kv_transfer.kv_connector.v1.moriio import moriio_connector
from vllm.entrypoints.anthropic.protocol import AnthropicMessagesRequest
from vllm.entrypoints.anthropic.serving import AnthropicServingMessages
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

PROMPT = list(range(10, 50))
MOST_STEPS = 20
notices = []


class NoticeSocket:
    """Keeps what MoRIIO's scheduler would send to its peer."""

    def __init__(self, path, **_):
        self.path = path

    def send(self, data):
        notices.append({"to": self.path, **msgpack.loads(data)})


moriio_connector.make_zmq_socket = NoticeSocket


def read_request(path, headers, body):
    """The engine's id for a request, and its sampling parameters, which hold the transfer's."""
    if path == "/v1/responses":
        request = ResponsesRequest.model_validate(body)
        return f"{request.request_id}_0", request.to_sampling_params(8, {})
    if path == "/v1/messages":
        serving = AnthropicServingMessages
        convert = getattr(serving, "to_chat_completion_request", None) or serving._convert_anthropic_to_openai_request
        request = convert(AnthropicMessagesRequest.model_validate(body))
    else:
        request = (CompletionRequest if path == "/v1/completions" else ChatCompletionRequest).model_validate(body)
    limit = getattr(request, "max_completion_tokens", None) or request.max_tokens or 8
    name = headers.get("x-request-id") or request.request_id
    return (f"cmpl-{name}-0" if path == "/v1/completions" else f"chatcmpl-{name}"), request.to_sampling_params(limit, {})


def sample(request):
    """A model that ends at once wherever it may, which is the hardest case for a prefill leg."""
    return END_OF_TEXT if request.num_output_tokens >= request.sampling_params.min_tokens else 7


class Engine:
    paths = ("/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages")

    def __init__(self, transfer, parallel=None):
        self.config = configure({"engine_id": str(uuid.uuid4()), **transfer}, parallel or {})
        ranks = {"0": {"engine_id": self.config.kv_transfer_config.engine_id}}
        self.pages = {"/version": {"version": vllm.__version__}, "/query": ranks}

    def generate(self, path, headers, body, record):
        name, sampling = read_request(path, headers, body)
        sampling.update_from_generation_config({}, END_OF_TEXT)
        request = Request(f"{name}-{secrets.token_hex(4)}", list(PROMPT), sampling, None)
        scheduler = new_scheduler(self.config)
        scheduler.add_request(request)
        notices.clear()
        record.update(id=request.request_id, engine_id=self.config.kv_transfer_config.engine_id, told=[])
        for _ in range(MOST_STEPS):
            for output in self.step(scheduler, request, record):
                if output.finish_reason is None:
                    continue
                record.update(reply=snapshot(output.kv_transfer_params), is_pinned=request.request_id in scheduler.requests)
                self.step(scheduler, request, record)
                record["notices"] = list(notices)
                return reply_to(path, str(output.finish_reason), len(PROMPT), record["reply"])
        raise TimeoutError("The scheduler never finished the request.")

    def await_kv(self):
        """The KV is there at once."""

    def step(self, scheduler, request, record):
        scheduled = scheduler.schedule()
        record["told"].append(snapshot(scheduled.kv_connector_metadata))
        ids = list(scheduled.num_scheduled_tokens)
        if ids and "computed" not in record:
            record["computed"] = scheduled.total_num_scheduled_tokens
            record["blocks"] = snapshot(scheduler.kv_cache_manager.get_block_ids(request.request_id))
        is_waiting = request.status == RequestStatus.WAITING_FOR_REMOTE_KVS
        if is_waiting:
            self.await_kv()
        output = with_known(
            ModelRunnerOutput,
            req_ids=ids,
            req_id_to_index=dict.fromkeys(ids, 0),
            sampled_token_ids=[[sample(request)] for _ in ids],
            kv_connector_output=KVConnectorOutput(finished_recving={request.request_id} if is_waiting else None),
        )
        return [each for outputs in scheduler.update_from_output(scheduled, output).values() for each in outputs.outputs]


if __name__ == "__main__":
    serve(Engine)
