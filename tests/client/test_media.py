"""`Text`, `Image` and `Table`."""

import json
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import stepwatch
import torch
from screens import HOSTILE
from stepwatch import Image, Table, Text


def stored(name=None):
    return stepwatch.read("runs/r").media(name)


def pixels(entry):
    with PIL.Image.open(entry["path"]) as image:
        return np.asarray(image)


def test_media_stand_at_the_train_step_and_make_none(work):
    with stepwatch.init("r") as run:
        run.valid.log(sample=Text("before"))
        for _ in range(3):
            run.train.log(loss=1.0, sample=Text("same"))
            run.train.log(alone=Text("same"))
        run.log({"test/ood/sample": [Text("one"), Text("two", caption="c")]}, step=2)
        assert run.train.end().complete and run.flush()
        assert [(one["split"], one["name"], one["step"], Path(one["path"]).read_text()) for one in stored()] == [
            ("test/ood", "sample", 2, "one"),
            ("test/ood", "sample", 2, "two"),
            *(("train", name, step, "same") for name in ("alone", "sample") for step in (1, 2, 3)),
            ("valid", "sample", 0, "before"),
        ]
    assert list(stepwatch.read("runs/r").steps("train/loss")) == [1, 2, 3]
    assert len(list(Path("runs/r/media").iterdir())) == 4

    with stepwatch.init("r", resume={"step": 2}) as run:
        run.train.log(loss=1.0, sample=Text("again"))
    assert [Path(one["path"]).read_text() for one in stored("train/sample")] == ["same", "same", "again"]


def test_every_form_of_an_image_gives_its_pixels(work):
    wanted = np.random.default_rng(0).integers(0, 256, (5, 7, 3), "u1")
    wanted[0, 0] = 0, 255, 0
    PIL.Image.fromarray(wanted).save("file.bmp")
    (upside_down := PIL.Image.Exif())[0x0112] = 3
    PIL.Image.fromarray(wanted[::-1, ::-1]).save("photo.png", exif=upside_down)
    first = torch.tensor(wanted).permute(2, 0, 1)
    forms = [
        wanted.copy(),
        wanted / 255,
        wanted.astype("i8"),
        wanted / 127.5 - 1,
        first,
        first[None] / 255,
        PIL.Image.fromarray(wanted),
        "file.bmp",
        "photo.png",
    ]
    with stepwatch.init("r") as run:
        run.log(same=[Image(form) for form in forms])
        forms[0][:] = 0
        run.log(mask=Image(first[:1] > 127), large=Image(np.zeros((10, 4096))), half=Image(torch.ones(2, 2).bfloat16()))
    assert [np.array_equal(pixels(one), wanted) for one in stored("same")] == [True] * len(forms)
    assert np.array_equal(pixels(stored("mask")[0]), 255 * (wanted[:, :, 0] > 127))
    assert (pixels(stored("large")[0]).shape, pixels(stored("half")[0]).min()) == ((5, 2048), 255)


def test_tables_and_texts_are_bounded_and_lose_their_secrets(work):
    secret = "hf_" + "a" * 34
    grown = Table(["id", "text"])
    grown.add_data(torch.tensor(2**62 + 1), secret)
    rows = [{"id": 2**62 + 1, "text": secret}]
    with stepwatch.init("r") as run:
        run.log(
            same=[
                grown,
                Table(rows),
                Table(pd.DataFrame(rows)),
                Table(columns=["id", "text"], data=[[2**62 + 1, secret]]),
            ]
        )
        run.log(none=[], labelled=Table(["password"], pd.DataFrame({"password": ["x"], "b": [1]}, index=["cat"])))
        run.log(headed=Table([secret, "password"], [[1, 2]]))
        run.log(long=Table(["n"], range(50_003)), text=Text(f"{secret} \udce9" + "x" * 100_000))
    tables = [json.loads(Path(one["path"]).read_text()) for one in stored("same")]
    assert tables == [{"columns": ["id", "text"], "rows": [[str(2**62 + 1), "***"]], "left_out": 0}] * 4
    assert json.loads(Path(stored("long")[0]["path"]).read_text())["left_out"] == 3
    assert json.loads(Path(stored("labelled")[0]["path"]).read_text())["rows"] == [["cat", "***"]]
    assert json.loads(Path(stored("headed")[0]["path"]).read_text())["columns"] == ["***", "password"]
    text = Path(stored("text")[0]["path"]).read_text()
    assert text.startswith("*** \\udce9x") and text.endswith("x<shortened: 39 more characters>")


def test_mistakes_are_named_and_nothing_of_the_call_is_logged(work):
    with stepwatch.init("r") as run:
        for kind, text, make in (
            (ValueError, r"not \[8, 3, 4, 4\]; for a batch", lambda: Image(np.zeros((8, 3, 4, 4)))),
            (TypeError, "Text takes a str", lambda: Text(3)),
            (ValueError, "2 columns, and this row has 1", lambda: Table(["a", "b"], [[1]])),
            (TypeError, "wrap it in stepwatch.Text", lambda: run.log(a=Text("a"), b="b")),
            (TypeError, "b is a list", lambda: run.train.log(loss=1.0, b=[Text("a"), 1])),
            (TypeError, "weight must be", lambda: run.train.log(loss=1.0, weight=Text("a"))),
        ):
            with pytest.raises(kind, match=text):
                make()
    assert (stored(), work.points(split="train")) == ([], [])


def test_encoding_holds_up_no_step_and_its_failure_is_told(work, monkeypatch):
    logged = threading.Event()

    def save(*_, **__):
        assert logged.wait(30)
        raise OSError("the disk is full")

    monkeypatch.setattr(PIL.Image.Image, "save", save)
    with stepwatch.init("r") as run:
        run.train.log(loss=1.0, image=Image(np.zeros((2, 2))))
        logged.set()
    assert [(one["step"], one["path"], one["problem"]) for one in stored()] == [(1, None, "the disk is full")]
    assert "train/image was not stored" in work.report()["diagnostics"][0]["message"]


def test_the_page_shows_them_by_step_and_as_text(work, browser):
    with stepwatch.init("r") as run:
        for step in (1, 2):
            table, image = Table([HOSTILE], [[HOSTILE]]), Image(np.zeros((3, 4 * step)), caption=HOSTILE)
            run.train.log({"loss": 1.0, "a": Text(f"{HOSTILE} é {step}"), "b": table, "c": image})
    assert work.stepwatch("report", "runs/r", "--html", "page.html").returncode == 0
    browser.open(work.path / "page.html")
    assert browser.texts("#media pre") == [f"{HOSTILE} é 2"]
    assert browser.texts("#media :is(th, td)") == [HOSTILE, HOSTILE]
    assert browser.evaluate("[...document.images].map(one => one.naturalWidth)") == [8]
    browser.enter("#media input", 0)
    browser.wait_for("document.querySelector('#media pre').textContent.endsWith('é 1')")
    assert browser.evaluate("document.title") == "r: finished"
