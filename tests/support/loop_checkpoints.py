"""Follows the answers of `keep` with real files, and checks each answer against the files that must be left."""

import math

from loop_records import badness


class CheckpointFiles:
    def __init__(self, folder, model, named_by):
        self.folder, self.model, self.named_by = folder, model, named_by
        self.saved = {}  # the end that each file was saved at, by the file's number
        self.deleted = set()  # by earlier attempts or this one

    def in_line(self):
        """The files that `keep` answers for, oldest first."""
        ends = {number: end for number, end in self.saved.items() if end in self.model.records}
        ends = {number: end for number, end in ends.items() if not self.model.is_baseline(end)}
        if not self.model.ever_trained() and not self.model.resumed:
            ends = {number: end for number, end in ends.items() if end.attempt == self.model.attempt}
        return dict(sorted(ends.items(), key=lambda item: item[1].step))

    def steps_to_resume(self):
        return [end.step for end in self.in_line().values()]

    def abandoned_steps(self):
        return [end.step for end in self.saved.values() if end not in self.model.records]

    def is_finite(self, end):
        names = {"loss", self.model.settings["keep"]["metric"]}
        return all(map(math.isfinite, [end.train_loss, *(self.model.value_of(end, name) for name in names)]))

    def ranked(self, ends):
        name = self.model.settings["keep"]["metric"]
        values = {end: badness(name, self.model.value_of(end, name)) for end in ends if end.is_whole(name)}
        return sorted((end for end in values if math.isfinite(values[end])), key=values.get)

    def counted(self, end, old):
        """Of two ends that score one checkpoint, an incomplete one does not replace a whole one."""
        return old if old and end.causes and not old.causes else end

    def needed(self, ends):
        rule = self.model.settings["keep"]
        needed = {*self.ranked(ends)[: rule["best"]], *ends[::-1][: rule["last"]]}
        finite = [end for end in ends if self.is_finite(end)][-1:] if rule["last"] else []
        self.model.situations["a file is kept only as the last finite one"] += bool(set(finite) - needed)
        return needed | set(finite)

    def follow(self, end, answer):
        model = self.model
        number, obsolete = answer[self.named_by], set(answer[f"obsolete_{self.named_by}s"])
        before = self.in_line()
        if any(old.step == end.step and not self.is_finite(old) for old in before.values()):
            end.train_loss = math.nan
        is_new = model.has_trained or not model.ever_trained()
        is_new |= end.step >= model.last_train_step()
        if end.split != "valid" or not is_new or model.is_baseline(end):
            assert not obsolete, "nothing is obsolete here"
            self.check_answer_without_training(end, answer)
        elif self.named_by == "step":
            self.check_by_step(end, answer, before, obsolete)
        else:
            self.check_by_epoch(end, answer, before, obsolete)

        if end.split == "valid" and (old := before.get(number)) and old.step == end.step:
            self.saved[number] = self.counted(end, old)
        elif answer["should_save"]:
            self.saved[number] = end
        if answer["should_save"]:
            (self.folder / f"{number}.pt").write_text(f"{end.attempt} {end.step}")
        for old in obsolete:
            model.situations[f"a file named by {self.named_by} is deleted"] += 1
            (self.folder / f"{old}.pt").unlink(missing_ok=True)
            self.saved.pop(old, None)
        self.deleted |= obsolete
        if answer["best_step"] is not None and model.has_trained and end.split == "valid":
            best = self.folder / f"{answer[f'best_{self.named_by}']}.pt"
            assert best.exists(), f"the best is {best.name}, which does not exist"
            assert int(best.read_text().split()[1]) == answer["best_step"], f"{best.name} holds another step"

    def check_answer_without_training(self, end, answer):
        model = self.model
        assert not answer["should_save"], "there is nothing to save here"
        if end.split == "valid" and model.is_baseline(end):
            assert answer["best_step"] != 0, "the baseline is the best"

    def check_by_step(self, end, answer, before, obsolete):
        is_on_disk = end.step in before
        ends = list((before | {end.step: self.counted(end, before.get(end.step))}).values())
        needed = self.needed(ends)
        self.check_best(ends, answer)
        steps = sorted(one.step for one in needed)
        assert is_on_disk or answer["should_save"] == (end in needed), f"the steps to keep are {steps}"
        wanted = {number for number, old in before.items() if old.step not in steps} if not end.causes else set()
        # After a resume, a file that is gone may be named once more.
        gone = {number for number in self.deleted - self.saved.keys() if number < end.step and end.attempt > 1}
        assert obsolete - (set() if end.causes else gone) == wanted, (
            f"of {sorted(before)}, obsolete are {sorted(wanted)}"
        )

    def check_by_epoch(self, end, answer, before, obsolete):
        rule = self.model.settings["keep"]
        old = next((one for one in before.values() if one.step == end.step), None)
        ends = [one for one in before.values() if one is not old] + [self.counted(end, old)]
        if not self.is_finite(end) and not answer["should_save"] and answer["epoch"] in before and not old:
            ends.pop()  # it must not overwrite the last finite one
        after = before | ({answer["epoch"]: end} if answer["should_save"] else {})
        after = {number: one for number, one in after.items() if number not in obsolete}
        self.check_best(ends, answer)
        self.model.situations["an epoch that names a file ends again"] += answer["epoch"] in before
        if rule["best"]:
            assert {one.step for one in self.ranked(ends)[:1]} <= {one.step for one in after.values()}, (
                "the best checkpoint is lost"
            )
        if rule["last"]:
            assert answer["epoch"] in after, "the last epoch has no checkpoint"
            finite = [number for number, one in before.items() if self.is_finite(one)][-1:]
            assert self.is_finite(end) or not obsolete & set(finite), "the last finite checkpoint is deleted"
        assert not obsolete & (self.saved.keys() - before.keys()), "an abandoned checkpoint is named"
        if end.causes:
            assert not obsolete, "nothing is obsolete at an incomplete end"
        else:
            assert len(after) <= rule["best"] + rule["last"] + (not self.is_finite(end)), f"{sorted(after)} are left"

    def check_best(self, ends, answer):
        best = self.ranked(ends)[:1] if self.model.settings["keep"]["best"] else []
        wanted = (best[0].step, self.model.epoch_of(best[0])) if best else (None, None)
        assert (answer["best_step"], answer["best_epoch"]) == wanted, f"the best step and epoch are {wanted}"
