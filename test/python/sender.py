"""Registers as a vLLM engine does: one msgpack frame from a DEALER, again and again.

Usage: sender.py ENDPOINT MESSAGE_AS_JSON [IDENTITY]
"""

import json
import sys
import time

import msgpack
import zmq

endpoint, message, *identity = sys.argv[1:]
socket = zmq.Context().socket(zmq.DEALER)
socket.setsockopt(zmq.IPV6, "[" in endpoint)
if identity:
    socket.setsockopt_string(zmq.IDENTITY, identity[0])
socket.connect(endpoint)

# None of these may disturb the listener.
for junk in (b"\xc1", msgpack.dumps(None), msgpack.dumps({b"type": b"P", 1: 2**63})):
    socket.send(junk)

while True:
    socket.send(msgpack.dumps(json.loads(message)))
    time.sleep(0.2)
