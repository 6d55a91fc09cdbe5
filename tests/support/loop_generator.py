"""Makes the calls of a loop from a seed. It asks the model where a run stands, as a trainer asks its checkpoints."""

import itertools
import math
import random
from collections import Counter

from loop_calls import CLASSES, Batch, End, Init, Leave, Log, LoseRank, Start

MOST_EPOCHS = 7


class LoopGenerator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        pick, chance = self.pick, self.chance
        self.trains = chance(0.94)
        self.ranks = pick({1: 8, 2: 2, 3: 1})
        self.client = "socket" if self.ranks > 1 else pick({"python": 3, "socket": 2})
        self.epochs_by = pick({"end": 8, "end and epoch": 2, "epoch": 3, "start and end": 3, "nothing": 3})
        self.gives_steps = chance(0.35)
        self.accumulation = pick({1: 1, 2: 1, 3: 1}) if self.gives_steps else 1
        lengths = [self.random.randint(1, 4) for _ in range(MOST_EPOCHS)]
        self.last_steps = [0, *itertools.accumulate(lengths if chance(0.4) else lengths[:1] * MOST_EPOCHS)]

        self.validates = pick({"after end": 5, "before end": 3, "every n steps": 5, "steps and epochs": 1})
        self.every = pick({1: 3, 2: 2, 3: 1} if "end" in self.validates else {1: 1, 2: 3, 3: 2})
        self.validation = pick({"batches": 14, "ended results": 2, "results": 2, "never ended": 2})
        validates_by_epoch = self.trains and "end" in self.epochs_by and "end" in self.validates
        if self.validation == "never ended" and not validates_by_epoch:
            self.validation = "batches"
        self.has_baseline = chance(0.35)
        self.gives_items = chance(0.3)
        self.has_targets = chance(0.5) and self.validation != "ended results"
        self.has_weights = chance(0.25)
        self.has_more_scalars = chance(0.4)
        self.tests = pick({None: 6, "at the end": 2, "results": 1, "earlier step": 1})

        self.settings = {"metrics": ["accuracy"]} if self.has_targets else {}
        if self.has_more_scalars:
            ways = {"sum": 2, "min": 1, "max": 1, "last": 2, "mean": 1}
            self.settings["reduce"] = {pick({"tokens": 2, "valid/tokens": 1}): pick(ways), "lr": pick(ways)}
        self.files_by = None
        if self.validation in ("batches", "ended results"):
            self.choose_rules()

    def choose_rules(self):
        pick, chance = self.pick, self.chance
        metric = "accuracy" if self.has_targets and self.validation == "batches" and chance(0.4) else "loss"
        if chance(0.35):
            rule = {"patience": pick({1: 1, 2: 2, 3: 2}), "min_delta": pick({0: 2, 0.073: 1})}
            self.settings["early_stopping"] = {"metric": metric, **rule, "warmup": pick({0: 3, 1: 1, 2: 1})}
        if chance(0.6):
            last, best = pick({(1, 1): 4, (2, 1): 3, (3, 1): 1, (1, 2): 2, (2, 2): 1, (0, 1): 1, (0, 2): 1, (2, 0): 1})
            self.settings["keep"] = {"metric": metric, "last": last, "best": best}
            has_final_epochs = self.epochs_by != "end" or self.validates == "after end"
            self.files_by = "epoch" if has_final_epochs and chance(0.35) else "step"

    def pick(self, weights):
        return self.random.choices(list(weights), list(weights.values()))[0]

    def chance(self, probability):
        return self.random.random() < probability

    def calls(self, model, files):
        """Each call must have reached `model` and `files` before the next is asked for."""
        self.model, self.files = model, files
        self.reached = 0  # the last step of the shown line that had all its batches
        self.validations = {}  # by step: the same weights score the same
        yield from self.attempt(None, None, self.training(0) if self.trains else self.evaluations())
        for _ in range(self.pick({0: 2, 1: 4, 2: 3, 3: 2}) if self.trains else 0):
            yield from self.later_attempt()

    def note(self, situation):
        self.model.situations[situation] += 1

    def later_attempt(self):
        steps = self.files.steps_to_resume() if self.files_by else range(1, self.reached + 1)
        steps = sorted({*steps, self.reached} - {0})
        steps = [step for step in steps if step < self.last_steps[-1] and not self.model.stops_by(step)]
        kind = self.pick({"resume": 12, "evaluate": 4, "rerun": 2, "evaluate without resume": 1})
        if self.validation == "never ended" and "evaluate" in kind:
            kind = "resume"
        if kind == "evaluate without resume" and self.reached and self.validation == "batches":
            self.note("an attempt evaluates without resume")
            yield from self.attempt(None, None, self.evaluations())
            return
        step = steps and (steps[-1] if self.chance(0.35) else self.random.choice(steps))
        forms = self.ways_to_resume(step, may_leave_out=kind == "resume") if step else []
        for later in self.files.abandoned_steps() if self.files_by and kind == "resume" else []:
            position = {"step": later, "epoch": self.epochs_held_at(later)}
            is_past_the_line = self.model.last_train_step() < later and later in self.last_steps[:-1]
            if is_past_the_line and self.model.position_of(position) and not self.model.stops_by(later):
                self.note("a resume from a checkpoint that was left behind")
                step, forms = later, [position]
                break
        if kind not in ("resume", "evaluate") or not forms:
            self.note("a rerun")
            yield from self.attempt(None, None, self.training(0))
            return
        resume = self.random.choice(forms)
        self.note(f"a resume by {' and '.join(resume or ['the first batch'])}")
        self.note("a resume at an epoch's end" if step in self.last_steps else "a resume inside an epoch")
        if kind == "evaluate":
            self.note("an attempt only evaluates a checkpoint")
            yield from self.attempt(resume, step, self.evaluation_of(step))
        else:
            self.note("a resume goes back" if step < self.reached else "a resume goes on")
            yield from self.attempt(resume, step, self.training(step, resume))

    def epochs_held_at(self, step):
        return 0 if self.epochs_by == "nothing" else sum(last <= step for last in self.last_steps[1:])

    def ways_to_resume(self, step, may_leave_out):
        """Those that tell the run enough. None leaves it to the first batch."""
        position = {"step": step, "epoch": self.epochs_held_at(step)}
        forms = [position, {"step": step}] + ([{"epoch": position["epoch"]}] if position["epoch"] else [])
        forms = [form for form in forms if self.model.position_of(form) == position]
        if may_leave_out:
            stated = {"step": step} if self.gives_steps else {}
            if self.epochs_by in ("epoch", "end and epoch", "start and end"):
                stated["epoch"] = position["epoch"]
            if stated and self.model.position_of(stated) == position:
                forms += [None, None]
            if position in forms and {"step": step} not in forms and self.epochs_by == "end":
                forms.append({"step": step})  # the checkpoint is from just before `train.end()`
        return forms

    def attempt(self, resume, step, body):
        if step and step in self.last_steps and self.chance(0.15):
            wrong = {"step": step, "epoch": self.epochs_held_at(step) + 1}
            if wrong["epoch"] in self.model.epoch_ends and self.model.position_of(wrong) is None:
                yield Init(self.client, self.ranks, self.settings, wrong)
        yield Init(self.client, self.ranks, self.settings, resume)
        self.live_ranks = list(range(self.ranks))
        self.is_diverged = False
        may_break = self.validation != "never ended"
        cut = self.random.randint(1, self.pick({8: 1, 30: 2})) if may_break and self.chance(0.55) else None
        for index, call in enumerate(body, 1):
            yield call
            if cut and index >= cut and isinstance(call, Log | End) and self.model.records:
                ways = {"exception": 2, "interrupt": 1} | ({"close": 3} if self.client == "socket" else {})
                how = self.pick(ways if len(self.live_ranks) == self.ranks else {"close": 1})
                if self.model.is_stopped or (
                    isinstance(call, End) and not self.model.has_trained and call.split == "train"
                ):
                    continue
                self.note(f"an attempt ends by {how}")
                if isinstance(call, Log) and call.split == "train" and self.is_last_of_step:
                    self.reached = self.model.step
                yield Leave(how)
                return
            if may_break and len(self.live_ranks) > 1 and self.model.has_trained and self.chance(0.015):
                yield LoseRank(self.live_ranks.pop())
        yield Leave("finish")

    def training(self, start, resume=None):
        first_epoch = 1 + sum(last <= start for last in self.last_steps[1:])
        last_epoch = min(MOST_EPOCHS, first_epoch + self.random.randint(0, 4))
        diverges_at = self.random.randint(start + 1, self.last_steps[last_epoch]) if self.chance(0.2) else None
        if not start:
            self.validations = {}
            if self.epochs_by == "start and end":
                yield Start("train", epoch=1)
            if self.has_baseline and self.validation in ("batches", "ended results"):
                self.note("a baseline")
                yield from self.validate(0)
        elif resume:
            if self.validation in ("batches", "ended results") and self.chance(0.35):
                self.note("a validation at the resumed position")
                yield from self.validate(start)
            if self.model.resumed["epoch"] < self.epochs_held_at(start) and not self.model.is_stopped:
                self.note("a resume with no batch left in its epoch")
                self.reached = start
                yield End("train")
        for epoch in range(first_epoch, last_epoch + 1):
            if self.model.is_stopped:
                return
            if self.epochs_by == "start and end" and (start or epoch > 1):
                yield Start("train", epoch=epoch)
            yield from self.train_epoch(epoch, start, diverges_at)
        if self.tests == "at the end" and not self.model.is_stopped:
            yield from self.test()

    def train_epoch(self, epoch, start, diverges_at):
        step = last = self.last_steps[epoch]
        by_step = "steps" in self.validates
        for step in range(max(start, self.last_steps[epoch - 1]) + 1, last + 1):
            if step == diverges_at or (self.is_diverged and self.chance(0.15)):
                self.is_diverged = not self.is_diverged
                self.note("the train loss turns NaN")
            yield from self.train_step(step, epoch)
            if self.tests == "results" and step % 2 == 0:
                yield from self.results("test", "acc")
            if self.tests == "earlier step" and step % 3 == 0:
                self.note("an end is filed at an earlier step")
                yield from self.test(step - 1)
            if (by_step and step % self.every == 0) or (
                self.validates == "before end" and step == last and epoch % self.every == 0
            ):
                yield from self.validate(step)
            if self.model.is_stopped:
                if "end" in self.epochs_by and self.chance(0.5):
                    yield End("train")
                return
        if "end" in self.epochs_by:
            yield End("train")
        if (self.validates == "after end" and epoch % self.every == 0) or (
            self.validates == "steps and epochs" and step % self.every
        ):
            yield from self.validate(step)

    def train_step(self, step, epoch):
        self.validations.pop(step, None)
        count = self.random.randint(1, self.accumulation)
        if count > 1:
            self.note("batches share a step")
        for index in range(count):
            batches = {rank: self.batch(math.nan if self.is_diverged else None) for rank in self.live_ranks}
            if self.has_more_scalars and step % 2:
                for batch in batches.values():
                    batch.scalars["lr"] = self.pick({0.1: 3, 0.03: 1})
            self.reached, self.is_last_of_step = step - 1, index + 1 == count
            stated_epoch = epoch if "epoch" in self.epochs_by else None
            yield Log("train", batches, step if self.gives_steps else None, stated_epoch)
        self.reached = step

    def batch(self, loss=None):
        batch = Batch({"loss": self.loss() if loss is None else loss})
        if self.has_more_scalars:
            batch.scalars["tokens"] = self.random.randint(1, 99)
        if self.has_targets:
            rows = self.random.randint(1, 4)
            batch.pred, batch.target = ([self.random.randrange(CLASSES) for _ in range(rows)] for _ in range(2))
        if self.has_weights:
            batch.weight = self.pick({0.5: 1, 2: 1, 7: 1})
        return batch

    def loss(self):
        """With so many digits, two means are equal only where `validation_batches` makes them so."""
        return round(self.random.uniform(0.1, 1), 6)

    def validation_batches(self, step):
        """A list of batches by rank. Rank 0 has the most."""
        loss = self.pick({None: 14, 0.25: 2, math.nan: 1 if step or not self.trains else 0})
        if self.is_diverged and self.chance(0.7):
            loss = math.nan
        count = self.random.randint(1, 3)
        counts = [count] + [self.random.randint(1, count) for _ in range(1, self.ranks)]
        return [
            {rank: self.batch(loss) for rank in range(self.ranks) if index < counts[rank]} for index in range(count)
        ]

    def of_live_ranks(self, batches):
        return {rank: batch for rank, batch in batches.items() if rank in self.live_ranks}

    def results(self, split, name):
        self.note("a result")
        yield Log(split, {0: Batch({name: self.loss()})}, is_result=True)

    def validate(self, step):
        if self.validation == "results":
            yield from self.results("valid", "loss")
            return
        is_followed = self.settings.keys() & {"keep", "early_stopping"}
        if not (step and is_followed and step in self.validations):
            self.validations[step] = self.validation_batches(step)
        batches = self.validations[step]
        if self.validation == "ended results":
            self.note("results are ended")
            loss = batches[0][0].scalars["loss"]
            yield Log("valid", {rank: Batch({"loss": loss}) for rank in self.live_ranks}, is_result=True)
            yield End("valid")
        elif self.validation == "never ended":
            yield from (Log("valid", self.of_live_ranks(one)) for one in batches)
        else:
            yield from self.validate_by_batches(batches)

    def validate_by_batches(self, batches):
        flaws = {None: 24}
        if self.gives_items:
            flaws |= {"left early": 4 * (len(batches) > 1), "started again": 3}
        elif "valid" in self.model.ended_splits and self.model.step:
            flaws["not ended"] = 1
        if self.client == "socket":
            flaws["refused"] = 2
        if self.has_targets and self.settings.get("keep", {}).get("metric") != "loss":
            flaws["bad label"] = 2
        flaw = self.pick(flaws)
        if flaw == "bad label":
            batches = [*batches, {0: self.batch()}]
            batches[-1][0].target[0] = CLASSES
        if self.gives_items and len(batches) > 2 and flaw == "bad label" and self.chance(0.3):
            batches, missing = batches[1:], batches[:1]
        else:
            missing = []
        if self.gives_items:
            items = Counter()
            for one in missing + batches:
                items.update({rank: len(batch.target or [0]) for rank, batch in one.items()})
            yield Start("valid", items=self.of_live_ranks(items))
            if flaw == "started again":
                yield Log("valid", self.of_live_ranks(batches[0]))
                yield Start("valid", items=self.of_live_ranks(items))
        for one in batches[:-1] if flaw == "left early" else batches:
            yield Log("valid", self.of_live_ranks(one))
        if flaw == "refused":
            yield Log("valid", {0: self.batch()}, is_refused=True)
        if flaw != "not ended":
            yield End("valid")

    def test(self, step=None):
        yield Log("test", {rank: self.batch() for rank in self.live_ranks})
        yield End("test", step)

    def evaluation_of(self, step):
        tests = self.tests != "results" and self.chance(0.4)
        if not tests or self.chance(0.5):
            yield from self.validate(step)
        if tests and not self.model.is_stopped:
            yield from self.test()

    def evaluations(self):
        if not self.trains:
            self.note("nothing trains")
        for _ in range(self.random.randint(1, 2 if self.trains else 6)):
            if not self.model.is_stopped:
                yield from self.validate(0)
