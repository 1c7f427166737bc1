"""A double for Mooncake's transfer engine, which needs RDMA libraries. It moves the same bytes over loopback TCP."""

import ctypes
import threading
from multiprocessing.connection import Client, Listener


class TransferEngine:
    def initialize(self, *_):
        self.listener = Listener(("127.0.0.1", 0), backlog=16)
        threading.Thread(target=self.receive, daemon=True).start()
        return 0

    def get_rpc_port(self):
        return self.listener.address[1]

    def register_memory(self, *_):
        return 0

    batch_register_memory = register_memory

    def receive(self):
        while True:
            with self.listener.accept() as connection:
                for address, data in connection.recv():
                    ctypes.memmove(address, data, len(data))
                connection.send(0)

    def batch_transfer_sync_write(self, session, sources, targets, sizes):
        spans = zip(sources, targets, sizes, strict=True)
        with Client(("127.0.0.1", int(session.rpartition(":")[2]))) as connection:
            connection.send([(int(target), ctypes.string_at(int(source), int(size))) for source, target, size in spans])
            return connection.recv()
