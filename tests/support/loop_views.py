"""Reads each place that shows a run, and compares it with the model's points."""

import csv
import json
import math
import re
import subprocess
from collections import defaultdict
from typing import NamedTuple

import stepwatch
from harness import PATIENCE, STEPWATCH, strict_json
from loop_records import FALLS, RISES, UNDEFINED, Point, badness


class Shown(NamedTuple):
    """What the model shows once an attempt has ended."""

    attempt: int
    start: int | None  # the step that it went on from, unless it started over
    status: str
    hidden_attempts: set
    maybe_hidden_attempts: set  # those with optional batches
    splits_with_batches: set  # those that have a step count of their own
    points: list
    required_batches: list  # those of `points` whose step is open
    optional_batches: list  # those that may be missing, too


def shown_by(model):
    records = model.records
    return Shown(
        model.attempt,
        model.start_step or (None if model.has_trained else 0),
        model.status,
        set(model.hidden_attempts),
        {record.attempt for record in records if record.may_be_replaced} - {model.attempt},
        {record.split for record in records if record.is_batch},
        model.points(),
        *model.batches_of_several_attempts(),
    )


def is_close(got, wanted, tolerance=1e-9):
    return math.isclose(got, wanted, rel_tol=tolerance) or (math.isnan(got) and math.isnan(wanted))


def compare_rows(place, got, wanted, tolerance=1e-9, optional=()):
    """Rows are tuples whose last member is a value. Their order does not matter."""
    unmatched = defaultdict(list)
    for row in wanted:
        unmatched[row[:-1]].append(row)
    extra = []
    for row in got:
        rows = unmatched[row[:-1]]
        index = next((index for index, other in enumerate(rows) if is_close(row[-1], other[-1], tolerance)), None)
        extra.append(row) if index is None else rows.pop(index)
    for row in optional:
        extra = [other for other in extra if other[:-1] != row[:-1] or not is_close(other[-1], row[-1], tolerance)]
    lines = [f"has {tuple(row)}" for row in extra[:6]]
    lines += [f"lacks {tuple(row)}" for rows in unmatched.values() for row in rows][:6]
    assert not lines, "\n  ".join([f"{place} differs", *lines])


def grouped(points, *fields):
    groups = defaultdict(list)
    for point in points:
        groups[tuple(getattr(point, field) for field in fields)].append(point)
    return groups


def output_of(*arguments, attempt):
    arguments += ("--attempt", attempt) if attempt else ()
    done = subprocess.run([STEPWATCH, *map(str, arguments)], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, f"{arguments[0]} failed: {done.stderr}"
    return done.stdout


def number(value):
    return math.nan if value in (None, "") else float(value)


def points_in(rows):
    return [
        Point(
            *(row["split"], row["metric"], row["scope"], int(row["step"])),
            epoch=int(row["epoch"]) if row["split"] == "train" or row["scope"] == "epoch" else None,
            rank=None if row.get("rank") in (None, "") else int(row["rank"]),
            incomplete=bool(row.get("incomplete")),
            value=number(row["value"]),
        )
        for row in rows
        if row["split"] != "system"
    ]


def marked_ends(folder):
    points = stepwatch.read(folder).points(scope="epoch")
    return {(point["split"], point["metric"], point["step"]) for point in points if "incomplete" in point}


def compare_jsonl(folder, shown, attempt=None):
    """Returns `shown` with the steps that the model left open, which other places must then agree with."""
    points = points_in(map(strict_json, output_of("export", folder, "--format", "jsonl", attempt=attempt).splitlines()))
    place = f"export --attempt {attempt}" if attempt else "export"
    open_series = grouped(shown.required_batches + shown.optional_batches, "split", "metric", "scope")
    batches = [point for point in points if point[:3] in open_series]
    fixed = [point for point in shown.points if point[:3] not in open_series]
    compare_rows(place, points, fixed + batches)

    def without_steps(points):
        return [point._replace(step=None) for point in points]

    got, required, optional = map(without_steps, (batches, shown.required_batches, shown.optional_batches))
    compare_rows(place, got, required, optional=optional)
    assert len({point[:-1] for point in batches}) == len(batches), f"{place} has two batches at one step"
    return shown._replace(points=fixed + batches)


def compare_csv(folder, shown, attempt=None):
    rows = csv.DictReader(output_of("export", folder, attempt=attempt).splitlines())
    assert rows.fieldnames[-1] == "incomplete", f"the CSV has the columns {rows.fieldnames}"
    compare_rows("the CSV", points_in(rows), shown.points)


def compare_summary(folder, shown, attempt=None):
    (run,) = strict_json(output_of("summary", folder, "--json", attempt=attempt))["runs"]
    hidden, wanted = set(run["hidden_attempts"]), shown.hidden_attempts
    assert wanted <= hidden <= wanted | shown.maybe_hidden_attempts, f"summary has hidden {hidden}, not {wanted}"
    for key in ("attempt", "status"):
        assert run[key] == getattr(shown, key), f"summary has the {key} {run[key]}, not {getattr(shown, key)}"
    got = {(row["split"], row["metric"], row["scope"]): row for row in run["series"] if row["split"] != "system"}
    wanted = grouped(shown.points, "split", "metric", "scope")
    assert got.keys() == wanted.keys(), f"summary differs in the series {got.keys() ^ wanted.keys()}"
    for series, points in wanted.items():
        for column, allowed in summary_of(points).items():
            cell = got[series][column]
            fits = any(is_cell_of(cell, point) for point in allowed) if cell else not allowed
            assert fits, f"summary has another {column}\n  of {series}: {cell}, not one of {allowed}"


def summary_of(points):
    """The points that each column may name. Of equal values, or of ranks at one step, it may name any."""
    name = points[0].metric
    whole = [point for point in points if not point.incomplete and not math.isnan(point.value)]

    def lowest_by(key):
        lowest = min(map(key, whole), default=None)
        return [point for point in whole if is_close(key(point), lowest)]

    last = [point for point in points if point.step == max(other.step for other in points)]
    return {
        "last": last if points[0].scope == "step" else last[-1:],
        "best": lowest_by(lambda point: badness(name, point.value)) if name in FALLS | RISES else [],
        "lowest": lowest_by(lambda point: point.value),
        "highest": lowest_by(lambda point: -point.value),
    }


def is_cell_of(cell, point):
    place = cell["step"], cell.get("rank"), "incomplete" in cell
    is_at_place = place == (point.step, point.rank, point.incomplete) and point.epoch in (None, cell["epoch"])
    return is_at_place and is_close(number(cell["value"]), point.value)


def compare_read(folder, shown, attempt, split):
    stored = stepwatch.read(folder, attempt=attempt)
    points = [point for point in shown.points if (point.split, point.metric) == (split, "loss")]
    if not points:
        return
    steps = [(point.step, point.value) for point in points if point.rank == 0]
    compare_rows("steps()", stored.steps(f"{split}/loss").items(), steps)

    whole, incomplete = {}, set()
    for (epoch,), ends in grouped([point for point in points if point.scope == "epoch"], "epoch").items():
        last = [end for end in ends if end.step == max(other.step for other in ends) and not end.incomplete]
        whole.update({epoch: last[0].value}) if last else incomplete.add(epoch)
    if not whole and not incomplete:
        return
    epochs = stored.epochs(f"{split}/loss")
    compare_rows("epochs()", epochs.items(), whole.items())
    assert epochs.incomplete.keys() == incomplete, f"epochs().incomplete is {epochs.incomplete}, not of {incomplete}"
    assert all(math.isnan(epochs[epoch]) for epoch in incomplete), "an incomplete epoch does not give NaN"


def band_of(rows):
    values = defaultdict(list)
    for *place, value in rows:
        values[(*place, math.isnan(value))].append(value)
    return [
        (*place, value)
        for place, found in values.items()
        for value in (
            {min(found), max(found)} if "step" in place and not place[-1] else found[: 1 if "step" in place else None]
        )
    ]


def compare_page(folder, shown, attempt=None):
    page = output_of("report", folder, "--html", "-", attempt=attempt)
    charts = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["charts"]
    trains = any(point.split == "train" for point in shown.points)
    series = grouped(shown.points, "split", "metric", "scope")
    lone_ends = {key for key, points in series.items() if key[2] == "epoch" and len(points) == 1}
    lone_ends = {key for key in lone_ends if key[0] not in shown.splits_with_batches}
    got = [
        (curve["split"], chart["name"].rpartition("/")[2], curve["scope"], point[0], float(point[1]))
        for chart in charts
        for curve in chart["curves"]
        for point in curve["points"]
        if curve["split"] != "system"
    ]
    wanted = [
        (*point[:3], point.step if trains or point.scope == "step" else point.epoch, point.value)
        for point in shown.points
        if point.value is not UNDEFINED
    ]
    # A single end need not be drawn beside values that stand at train steps.
    wanted = [row for row in wanted if row[:3] not in lone_ends - {row[:3] for row in got}]
    # Of the ranks at one step, the page draws the band from the lowest to the highest.
    compare_rows("the page", band_of(got), band_of(wanted))


def compare_tensorboard(folder, shown, earlier):
    """TensorBoard can only drop all that lies after a step, so a hidden end at a resumed step may stay."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder / "tensorboard"), size_guidance={"scalars": 0}).Reload()
    got = [
        (tag, event.step, event.value)
        for tag in events.Tags()["scalars"]
        for event in events.Scalars(tag)
        if not tag.startswith("system/")
    ]
    starts = {one.start for one in [*earlier, shown]}
    stale = [point for one in earlier for point in one.points if point.scope == "epoch" and point.step in starts]
    compare_rows("TensorBoard", got, tagged(shown.points), tolerance=1e-6, optional=tagged(stale))


def tagged(points):
    wanted = []
    for point in points:
        name = f"{point.split}/{point.metric}"
        if point.value is UNDEFINED:
            continue
        if point.scope == "epoch":
            wanted.append((f"{'incomplete' if point.incomplete else 'epoch'}/{name}", point.step, point.value))
        elif point.split == "train":
            wanted.append((name + (f"/rank{point.rank}" if point.rank else ""), point.step, point.value))
    return wanted
