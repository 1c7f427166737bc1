"""A double for MoRI-IO, the library under vLLM's MoRIIOConnector. It moves the same bytes over loopback TCP."""

import ctypes
import itertools
import json
import mmap
import threading
from dataclasses import asdict, dataclass
from multiprocessing.connection import Client, Listener
from types import SimpleNamespace
from unittest.mock import Mock

import torch

# The connector waits on a GPU event before it writes a layer. On a CPU the layer is done by then.
torch.cuda.current_stream = torch.cuda.Event = Mock
unaligned_zeros = torch.zeros


def zeros(*shape, **options):
    """The connector needs the KV cache, which is one array of bytes, to start on a page as GPU memory does."""
    if options.get("dtype") is torch.int8 and len(shape) == 1 and isinstance(shape[0], int) and shape[0] > 0:
        return torch.frombuffer(mmap.mmap(-1, shape[0]), dtype=torch.int8)
    return unaligned_zeros(*shape, **options)


torch.zeros = zeros

BackendType = SimpleNamespace(RDMA="rdma", XGMI="xgmi")
PollCqMode = SimpleNamespace(POLLING="polling")
IOEngineConfig = RdmaBackendConfig = XgmiBackendConfig = lambda *_, **__: None
done = SimpleNamespace(Succeeded=lambda: True, Failed=lambda: False, InProgress=lambda: False)


class Packed:
    def pack(self):
        return json.dumps(asdict(self)).encode()

    @classmethod
    def unpack(cls, data):
        return cls(**json.loads(data))


@dataclass
class EngineDesc(Packed):
    key: str


@dataclass
class MemoryDesc(Packed):
    port: int
    data: int
    size: int

    def span(self, offset, size):
        assert 0 <= offset and offset + size <= self.size, "The transfer leaves its registered memory."
        return self.data + offset, size


def serve(connection):
    with connection:
        for address, size, data in iter(connection.recv, None):
            if data:
                ctypes.memmove(address, data, size)
            connection.send(None if data else ctypes.string_at(address, size))


class Session:
    def __init__(self, local, remote):
        self.local, self.remote = local, remote
        self.connection = Client(("127.0.0.1", remote.port))

    def batch_read(self, local_offsets, remote_offsets, sizes, _uid):
        for here, there, size in zip(local_offsets, remote_offsets, sizes, strict=True):
            self.connection.send((*self.remote.span(there, size), None))
            ctypes.memmove(self.local.span(here, size)[0], self.connection.recv(), size)
        return done

    def batch_write(self, local_offsets, remote_offsets, sizes, _uid):
        for here, there, size in zip(local_offsets, remote_offsets, sizes, strict=True):
            self.connection.send((*self.remote.span(there, size), ctypes.string_at(*self.local.span(here, size))))
            self.connection.recv()
        return done


class IOEngine:
    Session = Session

    def __init__(self, key, _config):
        self.key = key
        self.listener = Listener(("127.0.0.1", 0), backlog=128)
        self.allocate_transfer_uid = itertools.count().__next__
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        while True:
            threading.Thread(target=serve, args=[self.listener.accept()], daemon=True).start()

    def create_backend(self, _kind, _config):
        pass

    def register_remote_engine(self, _description):
        pass

    def get_engine_desc(self):
        return EngineDesc(self.key)

    def register_torch_tensor(self, tensor):
        return MemoryDesc(self.listener.address[1], tensor.data_ptr(), tensor.nbytes)

    def create_session(self, local, remote):
        return Session(local, remote)
