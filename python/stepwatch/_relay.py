"""The relay: a process that passes a sidecar's messages to and from other nodes, through torch.distributed's store.

It knows nothing of what they say. Its stdin is its connection to the sidecar. The first node has a line to each other
node, and each of those has one to the first.
"""

from __future__ import annotations

import contextlib
import importlib
import itertools
import json
import math
import os
import queue
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable
from datetime import timedelta
from typing import Any

HEARTBEAT_SECONDS = 2
SILENCE_SECONDS = 30  # after which a node is lost
STORE_START_SECONDS = 300  # where rank 0, and not the launcher, starts the store
LINGER_SECONDS = 60  # once the sidecar is done, for a node that has not shown up yet
STARTED = time.monotonic()


class Sidecar:
    """The connection to this node's sidecar."""

    def __init__(self) -> None:
        self.socket = socket.socket(fileno=sys.stdin.fileno())
        self.closed_at = math.inf
        self.finished = False
        self._sending = threading.Lock()

    def pass_on(self, node: int, **fields: Any) -> None:
        """Once the sidecar has gone this does nothing, and what it had sent is still delivered."""
        with self._sending, contextlib.suppress(OSError):
            self.socket.sendall(json.dumps({"type": "_carry", "node": node, **fields}).encode() + b"\n")


class Line:
    """Both directions between this node and one other."""

    def __init__(self, sidecar: Sidecar, run: str, node: int, peer: int) -> None:
        self.outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._sidecar, self._run, self._node, self._peer = sidecar, run, node, peer
        self._name = uuid.uuid4().hex
        self.sender = self._start(self._send)

    def _start(self, work: Callable[..., None], *arguments: str) -> threading.Thread:
        def guarded() -> None:
            try:
                work(self._connect(), *arguments)
            except Exception as error:  # whatever it is, the other node is out of reach
                self._sidecar.pass_on(self._peer, lost=f"{type(error).__name__}: {error}".splitlines()[0])
                self.outgoing.put(None)

        thread = threading.Thread(target=guarded, daemon=True)
        thread.start()
        return thread

    def _connect(self) -> Any:
        """A client for each thread, since one that waits for a key can do nothing else."""
        distributed = importlib.import_module("torch.distributed")  # here, since it takes seconds and may fail
        is_up = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        patience = timedelta(seconds=SILENCE_SECONDS if is_up else STORE_START_SECONDS)
        store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=patience)
        store.set_timeout(timedelta(seconds=SILENCE_SECONDS))
        return distributed.PrefixStore(f"stepwatch/{self._run}", store)

    def _meet(self, store: Any) -> str | None:
        """The other relay's name. Keys outlive a restart, so each side must see its own new name given back."""
        ours, theirs = f"{self._node}-to-{self._peer}", f"{self._peer}-to-{self._node}"
        name, given_back = "", ""
        while (closed_for := time.monotonic() - self._sidecar.closed_at) < LINGER_SECONDS:
            if store.check([theirs]):
                name, given_back, age = json.loads(store.get(theirs))
                if not self._sidecar.finished and age + 1 < closed_for and self._is_live(store, theirs):
                    return None  # it started after our ranks had died, so it belongs to their restart
            store.set(ours, json.dumps([self._name, name, time.monotonic() - STARTED]))
            if given_back == self._name:
                return name
            time.sleep(0.05)
        return None

    @staticmethod
    def _is_live(store: Any, key: str) -> bool:
        """A relay that is still looking for us keeps writing its age."""
        before = store.get(key)
        time.sleep(0.5)
        return bool(store.get(key) != before)

    def _send(self, store: Any) -> None:
        other = self._meet(store)
        if other is None:
            return
        self._start(self._receive, other)
        for number in itertools.count():
            try:
                piece = self.outgoing.get(timeout=HEARTBEAT_SECONDS)
            except queue.Empty:
                piece = b"{}"
            if piece is None:
                store.check([other])  # `set` waits for no answer, so see that the last one has arrived
                return
            store.set(f"{self._name}/{other}/{number}", piece)

    def _receive(self, store: Any, other: str) -> None:
        for number in itertools.count():
            key = f"{other}/{self._name}/{number}"
            piece = json.loads(store.get(key))
            store.delete_key(key)
            if piece:
                self._sidecar.pass_on(self._peer, text=piece["text"], more=piece["more"])


def main(run: str, node: int, nodes: int) -> None:
    """Relays until the sidecar is done."""
    sidecar = Sidecar()
    lines = {peer: Line(sidecar, run, node, peer) for peer in (range(1, nodes) if node == 0 else [0])}
    with contextlib.suppress(OSError, ValueError):  # a sidecar that is killed leaves a reset, or half a line
        for text in sidecar.socket.makefile("rb"):
            message = json.loads(text)
            if message["type"] == "_carry":
                lines[message["node"]].outgoing.put(text)
            elif message["type"] in ("_close", "refused"):
                sidecar.finished = message.get("finished", False)
                break
        sidecar.socket.shutdown(socket.SHUT_RDWR)
    sidecar.closed_at = time.monotonic()
    for line in lines.values():
        line.outgoing.put(None)
    for line in lines.values():
        line.sender.join(max(0, sidecar.closed_at + LINGER_SECONDS - time.monotonic()))


if __name__ == "__main__":
    try:
        main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
    finally:
        os._exit(0)  # other threads are inside torch, which does not survive the interpreter's clean-up
