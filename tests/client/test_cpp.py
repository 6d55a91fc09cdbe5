import json

from harness import BUILD, ROOT


def test_an_outside_project_uses_the_installed_client(work, monkeypatch):
    for command in (
        ["--install", BUILD, "--prefix", "prefix"],
        [
            "-S",
            ROOT / "tests/client/outside",
            "-B",
            "outside",
            "-G",
            "Ninja",
            f"-DCMAKE_PREFIX_PATH={work.path}/prefix",
        ],
        ["--build", "outside"],
    ):
        done = work.call("cmake", *command)
        assert done.returncode == 0, done.stdout + done.stderr

    monkeypatch.setenv("PATH", "")  # it finds the sidecar beside the library
    values, error, thrown = work.call("outside/trainer").stdout.splitlines()
    assert values == "0.25 0.5 2 1 1 1 7 7"
    assert json.loads(error)["failures"][0]["where"]["call"]["file"].endswith("trainer.cpp")
    assert '"trian" is unknown' in thrown
    assert (work.report()["status"], work.series("loss")) == ("failed", [(7, 0.25)])
