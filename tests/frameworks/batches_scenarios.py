"""`Split.batches`. One rank plays each rank in turn, since a loader's padding depends only on its sampler."""

import collections
import contextlib
import dataclasses
import itertools
from statistics import mean

import stepwatch
import torch
from accelerate.data_loader import prepare_data_loader, skip_first_batches
from scenario_tools import check, run_scenarios, scenario
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset, default_collate
from tqdm import tqdm

ERROR = {"kind": "mae", "name": "error"}


def shard(data, rank=1, ranks=2, batch_size=3, **options):
    """Of 5 samples, rank 1 gets 1, 3 and the repeated 0."""
    return DataLoader(data, batch_size, sampler=DistributedSampler(data, ranks, rank, shuffle=False), **options)


def numbers(count):
    return torch.arange(1.0, count + 1)


def counted(run, loader):
    """The samples of a pass that count, by way of their sum as powers of two."""
    for batch in run.valid.batches(loader):
        run.valid.log(bits=sum(2 ** int(sample) for sample in batch.flatten()))
    values = run.valid.end()
    assert values.complete, values.incomplete
    return int(values.get("bits") or 0)


@scenario
def each_sample_counts_once_over_the_ranks(name):
    class Stream(IterableDataset):
        def __init__(self, count):
            self.count = count

        def __len__(self):
            return self.count

        def __iter__(self):
            return iter(range(self.count))

    def loaders(count, ranks, rank, size):
        data = torch.arange(count)
        yield shard(data, rank, ranks, size)
        shuffled = DistributedSampler(data, ranks, rank, seed=3)
        yield DataLoader(data, batch_sampler=BatchSampler(shuffled, size, False))
        yield DataLoader(data, None, sampler=BatchSampler(shuffled, size, False))
        yield DataLoader(data, None, sampler=shuffled)
        place = {"num_processes": ranks, "process_index": rank}
        yield prepare_data_loader(DataLoader(data, size), **place)
        yield prepare_data_loader(DataLoader(data, size), **place, even_batches=False)
        yield prepare_data_loader(DataLoader(data, size * ranks), **place, split_batches=True)
        yield prepare_data_loader(DataLoader(Stream(count), size), **place)
        yield prepare_data_loader(DataLoader(data, batch_sampler=[[i] for i in range(count)]), **place)

    with stepwatch.init(name, reduce={"bits": "sum"}) as run:
        for count, ranks, size in [(1, 3, 2), (5, 2, 2), (7, 3, 2), (8, 2, 4), (9, 2, 4), (11, 2, 4)]:
            sums = [[counted(run, loader) for loader in loaders(count, ranks, rank, size)] for rank in range(ranks)]
            assert set(map(sum, zip(*sums, strict=True))) == {2**count - 1}, (count, ranks, size, sums)

        data = torch.arange(7)
        assert counted(run, shard(data, batch_size=3, drop_last=True)) == 2**1 + 2**3 + 2**5
        assert counted(run, shard(data, batch_size=2, drop_last=True)) == 2**1 + 2**3 + 2**5
        dropping = DistributedSampler(data, 2, 1, shuffle=False, drop_last=True)
        assert counted(run, DataLoader(data, 2, sampler=dropping)) == 2**1 + 2**3 + 2**5
        prepared = prepare_data_loader(DataLoader(data, 2), num_processes=2, process_index=1)
        assert counted(run, skip_first_batches(prepared, 1)) == 2**6
        assert counted(run, tqdm(shard(data), disable=True)) == 2**1 + 2**3 + 2**5


Pair = collections.namedtuple("Pair", "x word")


@dataclasses.dataclass(frozen=True)
class Record:
    x: torch.Tensor
    note: str


@scenario
def a_nested_batch_is_cut_in_every_part(name):
    data = [(x, {"pair": Pair(x, f"w{x:.0f}"), "list": [x, x, x]}, "same") for x in numbers(5)]
    with stepwatch.init(name) as run:
        ((x, named, words),) = run.valid.batches(shard(data))
        assert x.tolist() == named["pair"].x.tolist() == [2, 4]
        assert (list(named["pair"].word), list(words)) == (["w2", "w4"], ["same"] * 2)
        assert [part.tolist() for part in named["list"]] == [[2, 4]] * 3

        images = [torch.zeros(1, width) for width in range(1, 6)]
        (batch,) = run.valid.batches(shard(images, collate_fn=list))
        assert [image.shape[1] for image in batch] == [2, 4]

        (batch,) = run.valid.batches(shard(numbers(5), collate_fn=lambda rows: Record(default_collate(rows), "n")))
        assert (batch.x.tolist(), batch.note) == ([2, 4], "n")


@scenario
def training_sees_the_padding_and_its_metrics_do_not(name):
    with stepwatch.init(name, metrics=[ERROR]) as run:
        for flatten in (False, True):
            for x in run.train.batches(shard(numbers(5)[:, None].repeat(1, 4))):
                assert len(x) == 3
                pred = x.flatten() if flatten else x
                run.train.log(loss=x.mean(), pred=pred, target=torch.zeros_like(pred))
            values = run.train.end()
            check(values["error"], mean([2, 4]))
            assert list(values.incomplete) == ["loss"]

        for x in run.train.batches(shard(numbers(5))):
            run.train.log(pred=x[1:], target=x[1:])
        assert not run.train.end().complete


@scenario
def a_train_batch_of_padding_is_a_step_without_values(name):
    with stepwatch.init(name) as run:
        for step in (3, 6):
            for x in run.train.batches(shard(numbers(5), batch_size=1)):
                run.train.log(loss=x.mean())
            values = run.train.end()
            assert (values.step, values["loss"], values.complete) == (step, 3, True), (values.step, values)


@scenario
def padding_at_an_unknown_place_is_marked(name):
    class Backwards(DistributedSampler):
        def __iter__(self):
            return reversed(list(super().__iter__()))

    with stepwatch.init(name) as run:
        for count, complete in [(5, False), (6, True)]:
            for x in run.valid.batches(DataLoader(numbers(count), 2, sampler=Backwards(range(count), 2, 1))):
                run.valid.log(loss=x.mean())
            assert run.valid.end().complete == complete


@scenario
def a_loop_that_breaks_off_is_marked_and_the_next_is_not(name):
    def end_after(split, batches, last):
        with contextlib.suppress(KeyError):
            for index, _ in batches:
                split.log(loss=1.0)
                if index == last:
                    raise KeyError
        return split.end().complete

    with stepwatch.init(name) as run:
        for split in (run.train, run.valid, run.test("ood")):
            kept = enumerate(split.batches(range(4)))
            assert not end_after(split, kept, 1)
            split.log(loss=1.0)
            del kept  # only now is its generator closed
            assert split.end().complete
            assert not end_after(split, enumerate(split.batches(range(4))), 2)
            for _ in split.batches(itertools.count()):
                split.log(loss=1.0)
                break
            assert not split.end().complete
            assert end_after(split, enumerate(split.batches(range(4))), 3)
            assert end_after(split, enumerate(split.batches(iter(range(4)))), None)

        bar = tqdm(run.test("ood").batches(range(4)), disable=True)
        assert bar.total == 4
        for _ in bar:
            run.test("ood").log(loss=1.0)
            break
        assert not run.test("ood").end().complete


@scenario
def logging_goes_on_after_a_break_in_a_repeated_batch(name):
    with stepwatch.init(name) as run:
        for x in run.valid.batches(shard(numbers(5), batch_size=1)):
            if x == 1:
                break
        run.valid.log(loss=7.0)
        assert run.valid.end()["loss"] == 7


@scenario
def a_loop_that_runs_through_is_whole_whatever_it_logs(name):
    with stepwatch.init(name) as run:
        for index in run.valid.batches(range(5)):
            if index % 3 == 0:
                run.valid.log(loss=1.0, target=torch.zeros(7))
        assert run.valid.end().complete

        for index in run.train.batches(itertools.islice(itertools.count(), 6)):
            run.train.log(loss=1.0)
            assert index % 2 == 0 or run.train.end().complete


run_scenarios()
