"""The run's folder `states`. Each state is a folder with a file for each rank, and is a draft until it has them all."""

from __future__ import annotations

import contextlib
import errno
import itertools
import re
import shutil
import uuid
from pathlib import Path
from typing import NamedTuple

from stepwatch._errors import Error
from stepwatch._resume import state_file

_STATES_KEPT = 2
_DRAFTS_KEPT = 3


class Age(NamedTuple):
    """A later state has a higher one, even if it is of an earlier step."""

    generation: int
    number: int


def file_of(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.safetensors"


def _files_in(folder: Path) -> list[Path]:
    """Empty once another rank has deleted it."""
    with contextlib.suppress(FileNotFoundError):
        return sorted(folder.glob("rank-*.safetensors"))
    return []


def age_of(folder: Path) -> Age | None:
    """None if none of its files can be read."""
    if draft := re.fullmatch(r"\.draft-(\d+)-(\d+)", folder.name):
        return Age(int(draft[1]), int(draft[2]))
    for path in _files_in(folder):
        try:
            resume = state_file.metadata_of(path)["resume"]
        except state_file.NewerFormat:
            raise
        except Error:
            continue
        return Age(resume["generation"], resume["number"])
    return None


class StateFolders:
    def __init__(self, run_dir: Path) -> None:
        self.run_dir, self._root = run_dir, run_dir / "states"

    def draft(self, age: Age) -> Path:
        return self._root / f".draft-{age.generation}-{age.number}"

    def by_age(self) -> list[tuple[Age | None, Path]]:
        """The newest first, and drafts too. Those that have no age come before all."""
        found = [(age_of(one), one) for pattern in ("step-*", ".draft-*") for one in self._root.glob(pattern)]
        return sorted(found, key=lambda one: (one[0] is None, one), reverse=True)

    def _open_epochs(self) -> list[tuple[int, int, range, Path]]:
        """The generation, the rank and the points of each file that a sidecar has kept."""
        paths = self._root.glob("open-epochs/*")
        named = ((re.fullmatch(r"(\d+)-rank-(\d+)-points-(\d+)-(\d+)", path.name), path) for path in paths)
        return [(int(one[1]), int(one[2]), range(int(one[3]), int(one[4]) + 1), path) for one, path in named if one]

    def open_epoch(self, age: Age, rank: int) -> Path | None:
        for generation, own_rank, points, path in self._open_epochs():
            if (generation, own_rank) == (age.generation, rank) and age.number in points:
                return path
        return None

    def highest_generation(self) -> int:
        """Also of attempts whose states are gone, since their open epochs must not be taken for a later one's."""
        of_states = (age.generation for age, _ in self.by_age() if age is not None)
        return max((*of_states, *(one[0] for one in self._open_epochs())), default=0)

    def publish(self, age: Age, updates: int, ranks: int) -> Path:
        """Whichever rank is the last to write its file names the folder, and deletes what is no longer needed."""
        draft = self.draft(age)
        if not all(file_of(draft, rank).exists() for rank in range(ranks)):
            for older in [one for _, one in self.by_age() if one.name.startswith(".")][_DRAFTS_KEPT:]:
                self._delete(older)
            return draft
        with contextlib.suppress(FileNotFoundError):
            state_file.sync(draft)
        for turn in itertools.count(1):
            folder = self._root / (f"step-{updates}" + (f"-{turn}" if turn > 1 else ""))
            try:
                draft.rename(folder)
                break
            except FileNotFoundError:  # another rank was as late
                return self._root / f"step-{updates}"
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
        state_file.sync(self._root)
        self._delete_older(age, folder)
        with contextlib.suppress(OSError):  # it has taken the place of an older state of its step, if that is gone
            folder = folder.rename(self._root / f"step-{updates}")
        return folder

    def _delete(self, folder: Path) -> None:
        """It loses its name first, so that a kill leaves no part of a state."""
        with contextlib.suppress(OSError):
            folder.rename(self._root / f".deleted-{uuid.uuid4().hex}")
        for deleted in self._root.glob(".deleted-*"):
            shutil.rmtree(deleted, ignore_errors=True)

    def _delete_older(self, newest: Age, its_folder: Path) -> None:
        older = [(age, folder) for age, folder in self.by_age() if age is not None and age <= newest]
        whole = [(age, folder) for age, folder in older if not folder.name.startswith(".")]
        distinct = [one for one in whole if one[0] == newest or _step_in(one[1]) != _step_in(its_folder)]
        kept = distinct[:_STATES_KEPT] + list(itertools.islice((one for one in whole if _is_finite(one[1])), 1))
        for one in older:
            if one not in kept:
                self._delete(one[1])
        for generation, _, points, path in self._open_epochs():
            is_needed = any(age.generation == generation and age.number in points for age, _ in kept)
            if not is_needed and Age(generation, points[-1]) < newest:
                path.unlink(missing_ok=True)


def _step_in(folder: Path) -> str:
    return folder.name.split("-")[1]


def _is_finite(folder: Path) -> bool:
    with contextlib.suppress(Error):
        return {state_file.metadata_of(path)["trust"] for path in _files_in(folder)} == {"clean"}
    return False
