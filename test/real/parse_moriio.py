"""Feeds legs from standard input to vLLM's own MoRIIO parser, and prints what it made of each."""

import json
import sys

from vllm.distributed.kv_transfer.kv_connector.v1.moriio.moriio_common import (
    MoRIIOConnectorMetadata,
)


def parse(leg):
    metadata = MoRIIOConnectorMetadata()
    is_prefill = bool(leg["params"].get("do_remote_decode"))
    try:
        metadata.add_new_req(leg["id"], [[1]], leg["params"], write_mode=is_prefill)
    except Exception as error:
        return {"crash": repr(error)}
    return vars((metadata.reqs_to_save if is_prefill else metadata.reqs_to_recv)[leg["id"]])


print(json.dumps([parse(leg) for leg in json.load(sys.stdin)], default=str))
