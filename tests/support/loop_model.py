"""What a run must show, by docs/positions.md and docs/whole-values.md. It keeps every batch in a list."""

import itertools
import math
from collections import Counter

from loop_calls import CLASSES
from loop_records import UNDEFINED, Point, Record, Sample, badness, pool, was_begun_twice


class Model:
    def __init__(self):
        self.attempt = 0
        self.records = []  # the line of attempts that is shown
        self.all_ends = []  # also those that are hidden
        self.hidden_attempts = set()
        self.epoch_ends = {0: 0}  # the last step of each train epoch of that line
        self.has_epochs = False  # `train` was ended or given an epoch
        self.situations = Counter()

    def position_of(self, resume):
        """The step and epoch that `resume` stands for, or None if the stored ends contradict it or do not say."""
        step = resume.get("step", self.epoch_ends.get(resume.get("epoch")))
        if step is None:
            return None
        epoch = resume.get("epoch", max(epoch for epoch, last in self.epoch_ends.items() if last <= step))
        fits = all((last <= step) == (ended <= epoch) for ended, last in self.epoch_ends.items())
        return {"step": step, "epoch": epoch} if fits else None

    def init(self, call):
        self.attempt += 1
        self.settings = call.settings
        self.resumed = call.resume and self.position_of(call.resume)
        self.has_trained = self.is_stopped = self.is_epoch_given = False
        self.lost_rank = None
        self.open = {}
        self.own_steps = Counter()  # by split and rank
        self.ended_splits = set()
        self.gives_steps = {}  # by split: its values stand at steps of the run
        self.train_loss = 0
        self.move_to(self.resumed or {"step": 0, "epoch": 0})

    def move_to(self, position):
        self.step, ended = position["step"], position["epoch"]
        self.is_off_the_line = self.step > self.last_train_step()
        self.start_step, self.next_epoch = self.step, ended + 1
        counted = [end for end in self.ends() if end.split != "train" and end.step]
        counted = [end for end in counted if not end.follows_resumed_epoch and not end.is_cut_short]
        self.resumed_epoch = ended
        self.is_count_left_out = bool(ended) and not counted
        is_inside = self.step > self.epoch_ends.get(ended, self.step)
        self.epoch = ended + is_inside
        self.epoch_resumed_inside = self.epoch if is_inside else None

    def begin_training(self, step, epoch, has_batches=True):
        position = self.resumed
        if not position:
            stated = {"step": step - 1} if step else {}
            position = self.position_of(stated | {"epoch": (epoch or 1) - 1} if epoch or not step else stated)
            if position["step"]:
                self.move_to(position)
        self.has_trained = True
        step, epoch = position["step"], position["epoch"]
        self.epoch_ends = {ended: last for ended, last in self.epoch_ends.items() if ended <= epoch}
        self.epoch_ends.setdefault(epoch, step)
        self.has_epochs = bool(self.is_epoch_given or (step and self.has_epochs))
        for record in list(self.records):
            is_later_epoch = (record.split, record.scope) == ("train", "epoch") and record.train_epoch > epoch
            is_reopened = record.train_step == step or record.causes
            is_after = record.train_step > step or (is_later_epoch and has_batches and is_reopened)
            if record.attempt == self.attempt:
                record.is_counted = False
                record.step = record.step if record.is_batch else record.train_step
            elif step == 0 or is_after:
                self.records.remove(record)
                self.hidden_attempts |= {record.attempt} if record.samples else set()

    def start(self, call):
        if call.split == "train":
            self.next_epoch, self.is_epoch_given = call.epoch, True
            self.has_epochs |= self.has_trained or bool(self.resumed)
        else:
            self.situations["a validation is started again"] += bool(self.open_end(call.split).samples)
            left = self.open[call.split]
            self.open[call.split] = Record(self.attempt, call.split, "epoch", stated_items=call.items)
            for name, samples in left.samples.items():
                if kept := [sample for sample in samples if sample.rank == self.lost_rank]:
                    self.open[call.split].samples[name] = kept

    def open_end(self, split):
        return self.open.setdefault(split, Record(self.attempt, split, "epoch"))

    def log(self, call):
        split = call.split
        if split == "train":
            self.advance(call)
        elif (left := self.open.get(split)) and self.is_over(left):
            self.situations["a validation is ended for the loop"] += 1
            self.store_end(split, is_asked=False)
        end = self.open_end(split)
        if call.is_refused:
            end.causes["*"] = "a refused batch"
            return
        end.train_step, end.train_epoch, end.is_past_a_train_end = self.step, self.epoch, False
        end.batches[self.step] += len(call.batches)
        self.gives_steps[split] = call.step is not None or call.is_result
        for rank, batch in call.batches.items():
            has_own_count = split != "train" and not (call.is_result and self.ever_trained())
            self.own_steps[split, rank] += 1
            point = self.step_record(split, self.own_steps[split, rank] if has_own_count else self.step, rank)
            point.is_batch = split != "train" and not call.is_result
            rows = len(batch.target or [])
            end.stretches[rank][self.step] += 1
            end.sizes[rank].update(batches=1, rows=rows or batch.weight or 1)
            weight = batch.weight or rows or 1
            samples = {name: Sample(value, weight, point.step, rank) for name, value in batch.scalars.items()}
            if rows and max(batch.target) >= CLASSES:
                end.causes["accuracy"] = "a failed batch"
            elif rows:
                right = sum(pred == target for pred, target in zip(batch.pred, batch.target, strict=True))
                samples["accuracy"] = Sample(right / rows, rows, point.step, rank)
            for name, sample in samples.items():
                point.samples[name].append(sample)
                end.samples[name].append(sample)
            if not self.has_trained:
                self.replace_earlier(point)

    def is_over(self, left):
        return left.is_past_a_train_end and len(left.batches) == 1 and not self.gives_steps[left.split]

    def advance(self, call):
        if not self.has_trained:
            self.begin_training(call.step, call.epoch or (self.next_epoch if self.is_epoch_given else None))
        if call.epoch:
            self.has_epochs = True
            if call.epoch != self.epoch and "train" in self.open:
                self.close_train_epoch()
            self.next_epoch = call.epoch
        if "train" not in self.open:
            self.epoch_ends.setdefault(self.next_epoch - 1, self.step)
        self.epoch = self.next_epoch
        self.step = call.step or self.step + 1
        self.train_loss = next(iter(call.batches.values())).scalars["loss"]

    def step_record(self, split, step, rank):
        for record in reversed(self.records):
            key = record.attempt, record.split, record.scope, record.step, record.rank
            if key == (self.attempt, split, "step", step, rank):
                return record
        self.records.append(Record(self.attempt, split, "step", step, rank, self.step, self.epoch))
        return self.records[-1]

    def replace_earlier(self, new):
        for old in self.records:
            if old.attempt == new.attempt or (old.split, old.scope) != (new.split, new.scope):
                continue
            if new.is_batch:
                old.may_be_replaced = True
            elif (old.step, self.epoch_of(old)) == (new.step, self.epoch_of(new)):
                for name in old.names() & new.names():
                    if new.is_whole(name) or not old.is_whole(name):
                        old.replaced.add(name)
                        old.is_scored_again |= not new.is_late
                        self.hidden_attempts.add(old.attempt)
                        self.situations["an end is replaced"] += old.scope == "epoch"

    def open_batches(self, split):
        """The step records of this attempt that no end has followed."""
        own = [record for record in self.records if (record.attempt, record.split) == (self.attempt, split)]
        return list(itertools.takewhile(lambda record: record.is_batch, reversed(own)))

    def end(self, call):
        """Returns the end's record."""
        self.ended_splits.add(call.split)
        if call.split == "train":
            if not self.has_trained:
                self.begin_training(None, None, has_batches=False)
                self.open_end("train").undefined = set(self.settings.get("metrics", []))
            end = self.close_train_epoch()
        else:
            if call.step:
                end = self.open_end(call.split)
                for record in [end, *self.open_batches(call.split)]:
                    record.train_step = call.step
                end.train_epoch = 1 + max(epoch for epoch, last in self.epoch_ends.items() if last < call.step)
            end = self.store_end(call.split)
        self.is_stopped |= call.split == "valid" and self.stops_by(end.step)
        return end

    def close_train_epoch(self):
        end = self.open_end("train")
        end.train_step, end.train_epoch = self.step, self.epoch
        self.has_epochs = True
        self.epoch_ends[self.epoch] = self.step
        self.next_epoch = self.epoch + 1
        for other in self.open.values():
            other.is_past_a_train_end = True
        return self.store_end("train")

    def store_end(self, split, is_asked=True):
        end = self.open.pop(split)
        end.step, end.train_loss = end.train_step, self.train_loss
        end.is_late = not self.has_trained and end.step < self.last_train_step()
        earlier = [other for other in self.ends(split) if other.step <= end.step or not self.step]
        if self.step:
            # Before the attempt trains, an end at its position is the earlier one again.
            before = [other for other in earlier if other.step < end.step or self.has_trained]
            counts = [other.count for other in before if other.step and not other.is_cut_short]
            end.count = 1 + max(counts, default=0)
            end.follows_resumed_epoch = self.is_count_left_out and not self.has_trained
            if self.is_count_left_out and self.has_trained and not counts:
                end.count = self.resumed_epoch + 1
            again = [other.count for other in earlier if other not in before and not other.is_cut_short]
            end.count = again[-1] if again else end.count
        else:
            end.count = 1 + sum(other.attempt == self.attempt for other in earlier)
            end.is_counted = not self.is_epoch_given
            if split == "valid" and "keep" in self.settings and not self.ever_trained():
                end.step = end.count - 1
        if split == "train" and end.train_epoch == self.epoch_resumed_inside:
            end.causes["*"] = "a resume inside the epoch"
        if self.lost_rank is not None:
            end.causes["*"] = "a lost rank"
        if any(items not in end.sizes[rank].values() for rank, items in end.stated_items.items()):
            end.causes["*"] = "missing items"
        is_interleaved = len(end.batches) > 1
        if split != "train" and is_interleaved and (not is_asked or any(map(was_begun_twice, end.stretches.values()))):
            end.causes["*"] = "pooled validations"
        for record in self.open_batches(split) if is_interleaved else []:
            record.may_be_replaced = True
        if (self.is_stopped or not is_asked) and not end.stated_items:
            self.compare_length(end, is_asked)
        is_first = not any(other.attempt == self.attempt for other in earlier)
        end.may_be_marked |= split == "train" and is_first and self.is_off_the_line
        self.all_ends.append(end)
        self.situations.update(f"incomplete by {cause}" for cause in set(end.causes.values()))
        self.records.append(end)
        self.replace_earlier(end)
        return end

    def compare_length(self, end, is_asked):
        """Each rank is compared with its own ends in this attempt. Earlier attempts give only a rough measure."""

        def is_shorter(other, rank):
            return end.sizes[rank]["batches"] < other.sizes[rank]["batches"]

        earlier = [other for other in self.all_ends if other.split == end.split and other.samples]
        own = [other for other in earlier if other.attempt == self.attempt and "*" not in other.causes]
        certain = [other for other in own if not other.may_be_marked]

        def is_shorter_than_all(others):
            return any(all(is_shorter(other, rank) for other in others) for rank in list(end.sizes))

        if certain and is_shorter_than_all(own):
            end.causes.setdefault("*", "fewer batches")
            end.is_cut_short = not is_asked
        elif is_shorter_than_all(certain) and (certain or self.start_step):
            end.may_be_marked = True

    def lose_rank(self, call):
        self.lost_rank = call.rank

    def leave(self, call):
        for split, end in list(self.open.items()):
            for record in self.open_batches(split) if call.how == "close" else []:
                record.may_be_replaced = True
            was_ended = self.has_epochs if split == "train" else split in self.ended_splits
            is_of_one_step = len(end.batches) == 1 and end.sizes[0]["batches"] > 1 and self.attempt == 1
            is_pooled = was_ended or not self.gives_steps[split] or (is_of_one_step and call.how == "finish")
            follows_an_end = split != "train" and self.gives_steps[split] and not self.ever_trained()
            follows_an_end &= split != "valid" or "keep" not in self.settings  # which gives each end a step
            if not end.samples or call.how == "close" or not is_pooled or follows_an_end:
                continue
            if call.how != "finish":
                end.causes["*"], end.is_cut_short = f"an interruption of {split}", True
            self.store_end(split, is_asked=False)
            if split == "train" and not end.causes and self.has_epochs:
                self.epoch_ends[self.epoch] = self.step
        for record in self.records:
            record.may_be_replaced |= record.attempt == self.attempt and record.is_batch and not self.has_trained
        self.status = {"exception": "failed", "interrupt": "stopped", "close": "lost"}.get(call.how)
        if self.lost_rank is not None and call.how != "exception":
            self.status = "lost"
        self.status = self.status or ("stopped" if self.is_stopped else "finished")

    def settle_marks(self, marked):
        """Takes the run's word where it cannot know. `marked` has each marked value's split, name and step."""
        for end in self.ends():
            if end.may_be_marked and all((end.split, name, end.step) in marked for name in end.samples):
                end.causes["*"], end.is_cut_short = "a doubt", True
                if end.split == "train" and end.step == self.step:
                    self.epoch_ends.pop(end.train_epoch, None)
            end.may_be_marked = False

    def batches_of_several_attempts(self):
        """The docs do not say how a split's own count of steps goes on in a later attempt.

        Returns the points that must be shown at some step, and those that may be.
        """
        if all(record.attempt == self.attempt for record in self.records):
            return [], []
        optional = {record for record in self.records if record.may_be_replaced and record.attempt < self.attempt}
        required = self.points(lambda record: record.is_batch and record not in optional)
        return required, self.points(optional.__contains__)

    def ever_trained(self):
        return any(record.split == "train" for record in self.records)

    def last_train_step(self):
        return max((record.step for record in self.records if record.split == "train"), default=0)

    def ends(self, split=None):
        ends = [record for record in self.records if record.scope == "epoch" and split in (None, record.split)]
        return sorted(ends, key=lambda end: end.step)

    def is_baseline(self, end):
        return end.train_step == 0 and (self.ever_trained() or not end.is_counted)

    def epoch_of(self, record):
        if record.split == "train":
            return record.train_epoch
        if record.scope == "step":
            return None
        if record.is_counted or (record.step and not self.has_epochs and not record.follows_resumed_epoch):
            return record.count
        return record.train_epoch

    def value_of(self, record, name):
        ways = self.settings.get("reduce", {})
        if name in record.undefined:
            return UNDEFINED
        samples = record.samples[name]
        if name == "accuracy":
            return sum(round(one.value * one.weight) for one in samples) / sum(one.weight for one in samples)
        return pool(samples, ways.get(f"{record.split}/{name}", ways.get(name, "mean")))

    def stops_by(self, step):
        """Whether early stopping ends an unbroken run at or before that step."""
        if not (rule := self.settings.get("early_stopping")):
            return False
        name, values = rule["metric"], {}
        for end in self.ends("valid"):
            if end.step <= step and not (
                self.is_baseline(end) or end.is_late or end.is_cut_short or end.is_scored_again
            ):
                key, is_scored = end.train_step or end.count, name in end.samples and end.is_whole(name)
                if values.get(key) is None:
                    values[key] = badness(name, self.value_of(end, name)) if is_scored else None
        best, misses = math.inf, 0
        for value in [value for value in list(values.values())[rule["warmup"] :] if value is not None]:
            best, misses = (value, 0) if value < best - rule["min_delta"] else (best, misses + 1)
            if misses >= rule["patience"]:
                return True
        return False

    def points(self, chosen=lambda record: True):
        """What is shown, in the order of logging."""
        return [
            Point(
                *(record.split, name, record.scope, record.step, self.epoch_of(record), record.rank),
                incomplete=not record.is_whole(name),
                value=self.value_of(record, name),
            )
            for record in filter(chosen, self.records)
            for name in sorted(record.names())
        ]
