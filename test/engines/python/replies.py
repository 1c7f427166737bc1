"""The parts of each API's reply that the proxy reads."""


def reply_to(path, finish_reason, prompt_tokens, params=None):
    is_cut = finish_reason == "length"
    if path == "/v1/messages":
        reply = {"stop_reason": "max_tokens" if is_cut else "end_turn", "usage": {"input_tokens": prompt_tokens}}
    elif path == "/v1/responses":
        reply = {"status": "incomplete" if is_cut else "completed", "usage": {"input_tokens": prompt_tokens}}
    elif path == "/generate":
        reply = {"text": "", "meta_info": {"finish_reason": {"type": finish_reason}}}
    else:
        choice = {"index": 0, "text": "", "finish_reason": finish_reason}
        reply = {"choices": [choice], "usage": {"prompt_tokens": prompt_tokens}}
    return {**reply, "kv_transfer_params": params}
