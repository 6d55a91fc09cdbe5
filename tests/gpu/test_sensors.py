"""The GPU series, from NVML."""

import pytest
from harness import REAL_GPU, Sidecar, wait_until


def sensors(work):
    client = Sidecar(work, system_seconds=0.01).hello()

    def sampled():
        client.batch(scalars={"loss": 1})
        client.ok("flush")
        points = work.points(split="system")
        return {point["metric"][5:]: point["value"] for point in points if point["metric"].startswith("gpu0/")}

    return wait_until(sampled)


def test_each_sensor_is_recorded_in_its_unit(work):
    read = sensors(work)
    if not REAL_GPU:
        assert read == {"use_percent": 87, "memory_bytes": 3 * 2**30, "power_watts": 250.5, "temperature_celsius": 61}
        return
    query = "--query-gpu=memory.used,power.draw,temperature.gpu"
    mib, watts, celsius = map(
        float, work.call("nvidia-smi", "--id=0", query, "--format=csv,noheader,nounits").stdout.split(",")
    )
    assert 0 <= read["use_percent"] <= 100
    assert read["memory_bytes"] == pytest.approx(mib * 2**20, abs=2**30)
    assert read["power_watts"] == pytest.approx(watts, rel=0.6)
    assert read["temperature_celsius"] == pytest.approx(celsius, abs=10)


@pytest.mark.skipif(REAL_GPU, reason="only the stand-in can be made to lack a sensor")
def test_a_missing_sensor_is_left_out(work, monkeypatch):
    monkeypatch.setenv("STANDIN_NVML_LACKS", "power,use")
    assert set(sensors(work)) == {"memory_bytes", "temperature_celsius"}
