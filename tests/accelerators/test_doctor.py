"""Each verdict, from the real command."""

import json
import os
import subprocess
import sys

import pytest

from edgesight.doctor.checks import STATUS
from edgesight.inference.pool import WorkerProcess
from edgesight.worker.runtimes import WorkerSpec
from tests.accelerators.testbed import APEX, CARD_RECORD, WARM, apex_record, port, write_files, write_pycoral
from tests.support.broker import Broker
from tests.support.plugins import build_plugin
from tests.support.samples import sample
from tests.support.system import EDGESIGHT, ROOT, edgesight, free_port, tool
from tests.support.vulkan import NO_VULKAN, software_vulkan

pytestmark = pytest.mark.slow


@pytest.fixture
def doctor(tmp_path):
    """Gives the report. A config names a broker that isn't there, unless it has one of its own."""

    def run(config=None, *, inside=(), env=None):
        arguments = ["doctor", "--json"]
        if config is not None:
            broker = "" if "[mqtt]" in config else f'[mqtt]\nhost = "127.0.0.1"\nport = {free_port()}'
            (tmp_path / "config.toml").write_text(f"{config}\n{broker}")
            arguments += ["-c", tmp_path / "config.toml"]
        command = [*inside, *EDGESIGHT, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def verdicts(report, name="edgetpu", about=""):
    """The fix for each verdict on a backend."""
    checks = [check for check in report["backends"] if check["name"] == name and about in check["detail"]]
    return {check["verdict"]: check["fix"] for check in checks}


def test_no_coral_the_wrong_pycoral_and_a_software_gpu(doctor, machine, tmp_path, monkeypatch):
    write_files(tmp_path, {"pycoral/__init__.py": "raise SystemExit('it must never be imported')"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    report = doctor(env=software_vulkan())
    coral = verdicts(report)
    assert coral.keys() == {"no_device", "wrong_pycoral"}
    assert "pip uninstall pycoral" in coral["wrong_pycoral"]
    assert verdicts(report, "gpu").keys() == {"software"}
    assert [verdicts(report, name) for name in ("xnnpack", "builtin", "numpy")] == [{"ok": None}] * 3
    assert report["ok"]
    assert "broker" not in report


def test_corals_in_every_state_are_told_apart(doctor, machine, tpu_model):
    cold, slow, locked, hidden, frigates, spare = (port(number) for number in range(1, 7))
    machine.plug_usb(1)
    machine.plug_usb(2, WARM, speed=480)
    for number in (3, 4, 5, 6):
        machine.plug_usb(number)
    machine.usb_node(3).chmod(0)
    machine.usb_node(4).unlink()
    machine.open_elsewhere(5)
    machine.add(apex_record(millidegrees=91_000))
    chosen = ["pci", *(f"usb:{number}" for number in range(5))]
    config = f'[models.cats]\npath = "{tpu_model}"\n[edgetpu]\ndevices = {chosen}'
    report = doctor(config, inside=[tool("unshare"), "--user"])  # where not even root may open everything

    assert (
        verdicts(report, about=cold)
        == verdicts(report, about=f"{cold}) ran {tpu_model.name}")
        == {"ok": None}
    )
    assert verdicts(report, about=slow).keys() == {"ok", "usb2"}
    assert "65-edgesight-coral.rules" in verdicts(report, about=locked)["no_permission"]
    assert "/dev/bus/usb" in verdicts(report, about=hidden)["no_node"]
    assert "fuser" in verdicts(report, about=frigates)["in_use"]
    assert verdicts(report, about=spare).keys() == {"not_chosen"}
    assert verdicts(report, about=APEX).keys() == {"ok", "hot"}
    assert machine.calls("open") == machine.calls("invoke") == [APEX, cold, slow]


def test_no_library_and_a_card_with_no_driver(doctor, machine):
    machine.add(CARD_RECORD)
    found = verdicts(doctor('[edgetpu]\nlibrary = "absent/libedgetpu.so.1"'))
    assert found.keys() == {"no_library", "no_driver"}
    assert "libedgetpu1-std 16.0tf2.19.1" in found["no_library"]
    assert "unless edgesight came as a .deb" in found["no_library"]
    assert "gasket" in found["no_driver"]
    assert "docs/hardware.md#pcie-and-m2-cards" in found["no_driver"]
    assert "\n### PCIe and M.2 cards\n" in (ROOT / "docs/hardware.md").read_text()


def test_a_card_on_a_kernel_with_large_pages_is_warned_of(doctor, machine, tmp_path, monkeypatch):
    machine.add(apex_record())
    machine.plug_usb()
    as_on_a_pi_5 = "import os; os.sysconf = lambda n, real=os.sysconf: 16384 if 'PAGE' in n else real(n)"
    write_files(tmp_path, {"site/sitecustomize.py": as_on_a_pi_5})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=":")
    report = doctor()
    assert "kernel=kernel8.img" in verdicts(report, about="16 KiB pages")["page_size"]
    assert "page_size" not in verdicts(report, about="usb:0")


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
def test_strict_exits_1_on_a_problem_and_having_no_coral_is_none(machine, form):
    healthy = edgesight("doctor", "--strict", *form)
    assert healthy.returncode == 0
    assert "no Coral is connected" in healthy.stdout and "lsusb" not in healthy.stdout
    machine.add(CARD_RECORD)
    assert edgesight("doctor", "--strict", *form).returncode == 1


def test_a_mismatched_library_is_found_with_no_compiled_model(doctor, machine, cpu_model):
    machine.plug_usb()
    env = {"STAND_IN_MISMATCH": "1", "EDGESIGHT_MIRROR": ""}
    found = verdicts(doctor(f'[models.cats]\npath = "{cpu_model}"', env=env))
    assert found.keys() == {"library_mismatch", "no_twin"}
    assert "16.0tf2.19.1" in found["library_mismatch"]
    assert "mobilenet_v1_0.5_160_quant_edgetpu.tflite" in found["no_twin"]


def test_doctor_and_bench_leave_alone_a_coral_that_another_sandbox_holds(doctor, machine, tpu_model):
    held = machine.plug_usb()
    sandbox = [tool("unshare"), "--map-root-user", "--mount", "--ipc", "--pid", "--fork", "--mount-proc"]
    with WorkerProcess(
        WorkerSpec("edgesight.worker.runtimes.edgetpu", str(tpu_model), options={"port": held})
    ) as owner:
        owner.start(90)
        found = verdicts(doctor(inside=sandbox), about="in use by edgesight")
        bench = [*sandbox, *EDGESIGHT, "bench", "--model", tpu_model, "--backend", "edgetpu"]
        assert "in use by edgesight" in subprocess.run(bench, capture_output=True, text=True).stdout
    assert "systemctl stop edgesight" in found["in_use"]
    assert machine.calls("open") == [held]


def test_the_unit_keeps_the_network_namespace_in_which_claims_live():
    unit = (ROOT / "systemd/edgesight.service").read_text()
    assert "PrivateNetwork=" not in unit
    assert "NetworkNamespacePath=" not in unit


# tflite-runtime 2.14 imports under numpy 2, and then fails like this as it builds an interpreter.
BUILT_FOR_NUMPY_1 = """
import sys
from ai_edge_litert.interpreter import load_delegate

def Interpreter(**options):
    print("AttributeError: _ARRAY_API not found", file=sys.stderr, flush=True)
    raise SystemError("<built-in method CreateWrapperFromFile> returned a result with an exception set")
"""


def test_a_runtime_built_for_numpy_1_in_the_corals_own_python(doctor, machine, tmp_path):
    machine.plug_usb()
    write_pycoral(tmp_path / "site", runtime=BUILT_FOR_NUMPY_1)
    (tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path}/site exec {sys.executable} "$@"')
    (tmp_path / "python").chmod(0o755)
    report = doctor('[edgetpu]\npython = "python"')
    assert verdicts(report) == {"numpy_mismatch": f"run `{tmp_path}/python -m pip install 'numpy<2'`"}
    assert verdicts(report, "xnnpack") == {"ok": None}


def test_plugins_cameras_and_the_broker_with_no_secret_shown(tmp_path):
    library, closed = build_plugin(tmp_path), free_port()
    with Broker() as broker:
        (tmp_path / "config.toml").write_text(f"""
            mqtt = {{ host = "127.0.0.1", port = {broker.port}, username = "me", password = "hunter-1" }}
            plugins.crashing.library = "{library}"
            plugins.crashing.options = {{ mode = "segfault", key = "hunter-2" }}
            plugins.idle = {{ library = "{library}", options = {{ mode = "nothing" }} }}
            cameras.still.source = "{sample("cat.bmp")}"
            cameras.door.source = "rtsp://me:hunter@3 /#@127.0.0.1:{closed}/live"
            cameras.yard.source = "http://127.0.0.1:{closed}/video?user=me&pwd=hunter-4"
            cameras.shed = {{ source = "rtsp://127.0.0.1:{closed}/", username = "me", password = "hunter/5" }}
        """)
        done = edgesight("--verbose", "doctor", "-c", tmp_path / "config.toml", env=NO_VULKAN)
    assert "hunter" not in done.stdout + done.stderr
    lines = {words[1]: " ".join(words) for words in map(str.split, done.stdout.splitlines()) if words[1:]}
    assert lines["crashing"].startswith("problem crashing it died of SIGSEGV")
    assert lines["idle"].startswith("warning idle it loads, but claimed no op")
    assert lines["gpu"].startswith("absent gpu no GPU has a Vulkan driver")
    assert lines["still"].startswith("ok still gave a ")
    assert all(lines[name].startswith("problem") for name in ("door", "yard", "shed"))
    assert lines[f"127.0.0.1:{broker.port}"].startswith("ok")
    assert done.stdout.endswith("Problems to fix: 4\n")


def test_the_manual_explains_every_verdict():
    manual = (ROOT / "docs/hardware.md").read_text()
    assert [verdict for verdict in STATUS if f"`{verdict}`" not in manual] == []
