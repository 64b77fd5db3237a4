import os
import platform

import pytest

from edgesight.boards.system import default_threads, temperatures


@pytest.mark.parametrize(("cores", "threads"), [(1, 1), (2, 1), (4, 2), (8, 4), (64, 4)])
def test_a_model_gets_half_of_the_cores_but_only_one_of_an_x86(monkeypatch, cores, threads):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert default_threads() == threads
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert default_threads() == 1


def zone(number, kind, reading):
    return {f"thermal/thermal_zone{number}/type": kind, f"thermal/thermal_zone{number}/temp": reading}


@pytest.mark.parametrize(
    ("files", "degrees"),
    [
        ({}, None),
        (zone(0, "cpu-thermal", "48312"), 48.3),
        (zone(0, "gpu-thermal", "90000") | zone(1, "soc-thermal", "51000"), 51),
        (zone(0, "cpu0-thermal", "") | zone(1, "cpu1-thermal", "-4500"), -4.5),
        (zone(0, "imx_thermal_zone", "44000") | zone(1, "battery", "60000"), 44),
        ({"hwmon/hwmon0/name": "k10temp", "hwmon/hwmon0/temp1_input": "61250"}, 61.2),
        ({"hwmon/hwmon0/name": "nvme", "hwmon/hwmon0/temp1_input": "70000"}, None),
    ],
)
def test_cpu_sensors_come_before_the_first_zone(tmp_path, files, degrees):
    for name, text in files.items():
        path = tmp_path / "class" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert temperatures(tmp_path).get("cpu") == degrees
