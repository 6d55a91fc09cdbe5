"""Makes a generated loop's calls on a real sidecar, through the Python client or through the socket."""

import contextlib

import numpy as np
import stepwatch
from harness import wait_until
from loop_calls import CLASSES, given

ANSWERS = ("step", "epoch", "complete", "incomplete", "should_stop", "should_save", "best_step", "best_epoch")


class Refused(Exception):
    pass


class Interruption(RuntimeError):
    pass


class KeyboardInterruption(KeyboardInterrupt):
    """Told apart from the Ctrl-C of whoever runs the test."""


def logits_of(batch):
    return [[float(index == pred) for index in range(CLASSES)] for pred in batch.pred]


def defined(values):
    """Without a metric that no batch fed."""
    return {name: float(value) for name, value in values.items() if value is not None}


class PythonTrainer:
    def __init__(self, name, call, files_by):
        # The client tells how files are named from which of the two lists the loop reads.
        self.answers = (*ANSWERS, "obsolete_epochs" if files_by == "epoch" else "obsolete_steps")
        try:
            self.run = stepwatch.init(name, resume=call.resume, ring_mb=1, spill_mb=0, signal=False, **call.settings)
        except stepwatch.Error as error:
            raise Refused(str(error)) from error
        self.attempt, self.resumed = self.run.attempt, self.run.resumed and dict(self.run.resumed)

    def start(self, call):
        getattr(self.run, call.split).start(**given(epoch=call.epoch, items=call.items.get(0)))

    def log(self, call):
        batch = call.batches[0]
        numbers = given(step=call.step, epoch=call.epoch, weight=batch.weight)
        if call.is_result:
            self.run.log({f"{call.split}/{name}": value for name, value in batch.scalars.items()}, **numbers)
        else:
            tensors = {"logits": np.array(logits_of(batch)), "target": np.array(batch.target)} if batch.target else {}
            getattr(self.run, call.split).log(**batch.scalars, **tensors, **numbers)

    def end(self, call):
        """The answer of each rank."""
        values = getattr(self.run, call.split).end(**given(step=call.step))
        return [{"values": defined(values)} | {name: getattr(values, name) for name in self.answers}]

    def leave(self, call):
        with contextlib.suppress(Interruption, KeyboardInterruption), self.run:
            if call.how != "finish":
                raise Interruption if call.how == "exception" else KeyboardInterruption

    def close(self):
        self.run.finish()


class SocketTrainer:
    def __init__(self, name, call, files_by, sidecar):
        self.name, self.sidecar, self.clients = name, sidecar, {}
        settings = call.settings
        if files_by == "epoch" and "keep" in settings:
            settings = settings | {"keep": settings["keep"] | {"names": "epoch"}}
        greetings = []
        for rank in range(call.ranks):
            client = self.clients[rank] = sidecar.connect()
            sidecar.work.sockets.remove(client)
            reply = client.ask("hello", run=name, rank=rank, world_size=call.ranks, resume=call.resume, **settings)
            if reply["type"] == "refused":
                self.close()
                raise Refused(reply["message"])
            greetings.append((reply["attempt"], reply["resume"]))
        assert greetings == greetings[:1] * call.ranks, f"the ranks were greeted with {greetings}"
        self.attempt, self.resumed = greetings[0]

    def start(self, call):
        for rank, client in self.clients.items():
            client.send("start_split", split=call.split, epoch=call.epoch, items=call.items.get(rank))

    def log(self, call):
        for rank, batch in call.batches.items():
            fields = given(split=call.split, step=call.step, epoch=call.epoch, weight=batch.weight)
            if batch.target:
                fields["tensors"] = {"logits": logits_of(batch), "target": batch.target}
            if call.is_result:
                fields["at_train_step"] = True
            if call.is_refused:
                self.clients[rank].refusal("batch", scalars=batch.scalars | {"note": "text"}, **fields)
            else:
                self.clients[rank].send("batch", scalars=batch.scalars, **fields)

    def ask_all(self, type, **fields):
        requests = [(client, client.request(type, **fields)) for client in self.clients.values()]
        replies = [client.reply_to(id) for client, id in requests]
        lines = replies + [line for client in self.clients.values() for line in client.pushed]
        assert not [line for line in lines if line["type"] == "refused"], f"a line was refused: {lines}"
        return replies

    def end(self, call):
        """The answer of each rank."""
        return [
            {"values": defined(reply["values"])}
            | {name: reply.get(name) for name in (*ANSWERS, "obsolete_steps", "obsolete_epochs")}
            for reply in self.ask_all("end_split", split=call.split, step=call.step)
        ]

    def lose_rank(self, call):
        self.ask_all("flush")
        self.clients.pop(call.rank).close()
        wait_until(lambda: self.clients[0].ok("report")["report"]["ranks"][call.rank]["state"] == "lost")

    def leave(self, call):
        if call.how != "close":
            outcome = {"finish": "finished", "exception": "failed", "interrupt": "interrupted"}[call.how]
            self.ask_all("end", outcome=outcome)
        self.close()

    def close(self):
        for client in self.clients.values():
            client.close()
