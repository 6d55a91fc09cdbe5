"""Runs one generated loop on the model and on a sidecar, call by call, and compares the two."""

import json
import random
import shutil

import loop_views
from harness import wait_until
from loop_calls import End, Init, Leave, Log, LoseRank, Start
from loop_checkpoints import CheckpointFiles
from loop_generator import LoopGenerator
from loop_model import Model
from loop_trainers import PythonTrainer, Refused, SocketTrainer

VIEWS = ("summary", "csv", "summary", "read", "summary", "page", "summary", "read", "summary", "tensorboard")


class LoopDriver:
    def __init__(self, seed, sidecar, runs):
        self.seed, self.sidecar = seed, sidecar
        self.folder, self.checkpoints = runs / f"loop-{seed}", runs / f"checkpoints-{seed}"
        self.generator, self.model = LoopGenerator(seed), Model()
        self.files = CheckpointFiles(self.checkpoints, self.model, self.generator.files_by)
        self.script = []
        self.shown = []  # after each attempt
        self.trainer = None

    def run(self):
        self.checkpoints.mkdir()
        handlers = {Init: self.init, End: self.end, Leave: self.leave}
        forwarded = {Start: "start", Log: "log", LoseRank: "lose_rank"}
        try:
            for call in self.generator.calls(self.model, self.files):
                self.script.append(str(call))
                if type(call) in handlers:
                    handlers[type(call)](call)
                else:
                    getattr(self.model, forwarded[type(call)])(call)
                    getattr(self.trainer, forwarded[type(call)])(call)
            self.compare_views()
        finally:
            if self.trainer:
                self.trainer.close()
                self.wait_for_the_attempt_to_end()
            shutil.rmtree(self.folder, ignore_errors=True)
            shutil.rmtree(self.checkpoints)

    def init(self, call):
        model = self.model
        must_be_refused = call.resume and not model.position_of(call.resume)
        try:
            if call.client == "python":
                self.trainer = PythonTrainer(self.folder.name, call, self.generator.files_by)
            else:
                self.trainer = SocketTrainer(self.folder.name, call, self.generator.files_by, self.sidecar)
        except Refused as refusal:
            assert must_be_refused, f"init was refused\n  {refusal}"
            self.script[-1] += ": refused"
            model.situations["a resume is refused"] += 1
            return
        assert not must_be_refused, "a resume that contradicts the stored ends was taken"
        model.init(call)
        model.situations[f"the {call.client} client with {'several ranks' if call.ranks > 1 else 'one rank'}"] += 1
        got, wanted = (self.trainer.attempt, self.trainer.resumed), (model.attempt, model.resumed)
        assert got == wanted, f"init gave another attempt or position\n  {got}, not {wanted}"

    def end(self, call):
        model = self.model
        end = model.end(call)
        answer, *others = self.trainer.end(call)
        self.script[-1] += f"  # {describe(answer, self.generator.files_by)}"
        assert all(repr(other) == repr(answer) for other in others), f"the ranks' answers differ\n  {others}"
        if end.may_be_marked and not answer["complete"] and answer["incomplete"].keys() >= end.samples.keys():
            end.causes["*"] = "a doubt"
        end.may_be_marked = False
        values = [(name, model.value_of(end, name)) for name in end.samples]
        loop_views.compare_rows("the values of the end", answer["values"].items(), values)
        wanted = {"step": end.step, "epoch": model.epoch_of(end), "complete": not end.causes}
        for key, value in (wanted | {"should_stop": model.is_stopped}).items():
            assert answer[key] == value, f"the end has another {key}\n  {answer[key]}, not {value}"
        marked = {name for name in end.samples if not end.is_whole(name)}
        assert answer["incomplete"].keys() == marked or not end.samples, f"the end marks other values\n  than {marked}"
        model.situations[f"early stopping in {'a later' if model.resumed else 'a first'} attempt"] += model.is_stopped
        if self.generator.files_by:
            self.files.follow(end, answer)

    def leave(self, call):
        model = self.model
        model.leave(call)
        self.trainer.leave(call)
        self.wait_for_the_attempt_to_end()
        self.trainer = None
        if any(end.may_be_marked for end in model.ends()):
            model.settle_marks(loop_views.marked_ends(self.folder))
        self.shown.append(loop_views.shown_by(model))

    def wait_for_the_attempt_to_end(self):
        def has_ended():
            report = json.loads((self.folder / "report.json").read_text())
            return report["status"] != "running" and all(rank["state"] != "running" for rank in report["ranks"])

        wait_until(has_ended)

    def compare_views(self):
        """The export of every loop is compared, and one more place, in turn."""
        choose = random.Random(f"views {self.seed}").choice
        *earlier, shown = self.shown
        view = VIEWS[self.seed % len(VIEWS)]
        shown = loop_views.compare_jsonl(self.folder, shown)
        attempt = None
        if earlier and view != "tensorboard" and choose([False, False, True]):
            attempt = choose(earlier).attempt
            shown = loop_views.compare_jsonl(self.folder, earlier[attempt - 1], attempt)
        if view == "tensorboard":
            loop_views.compare_tensorboard(self.folder, shown, earlier)
        elif view == "read":
            loop_views.compare_read(self.folder, shown, attempt, choose(["train", "valid", "valid"]))
        else:
            getattr(loop_views, f"compare_{view}")(self.folder, shown, attempt)
        self.model.situations[f"{view} is compared{' for an earlier attempt' * bool(attempt)}"] += 1


def describe(answer, files_by):
    parts = [f"step {answer['step']}", f"epoch {answer['epoch']}"]
    parts += [f"{name} {value:.4g}" for name, value in answer["values"].items() if name in ("loss", "accuracy")]
    parts += ["incomplete"] * (not answer["complete"]) + [key for key in ("should_stop", "should_save") if answer[key]]
    key = f"obsolete_{files_by}s"
    parts += [f"{key} {list(answer[key])}"] if answer.get(key) else []
    parts += [f"{key} {answer[key]}" for key in ("best_step", "best_epoch") if answer[key] is not None]
    return ", ".join(parts)
