"""When `npu` is offered, on made-up devices and files. tests/boards/check_npu.py runs it on OpenVINO."""

import importlib.util
from pathlib import Path

import pytest

from edgesight.backends import npu
from edgesight.backends.record import Absent
from edgesight.config.schema import Config, ModelConfig
from edgesight.errors import Unavailable
from edgesight.inference.probing import make_request
from tests.support.samples import SSD, sample


class Machine:
    """Its /dev, /sys, libraries and Python packages are all in one folder."""

    def __init__(self, root):
        self.root = root

    def add(self, *names, text=""):
        for name in names:
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def add_litert(self, vendor):
        self.add(f"site/ai_edge_litert/vendors/{vendor.folder}/dispatch/libLiteRtDispatch.so")

    def add_libraries(self, vendor, folder="lib"):
        self.add(*(f"{folder}/{name}" for name in vendor.libraries))

    def add_accelerator(self, driver):
        self.add("dev/accel/accel0", "sys/class/accel/accel0/device/device", text="0x7d1d")
        (self.root / "sys/class/accel/accel0/device/driver").symlink_to(f"../drivers/{driver}")

    def package(self, name):
        return folder if (folder := self.root / "site" / name).exists() else None

    def probe(self):
        request = make_request("model", ModelConfig(path=sample(SSD)), Config())
        return npu.probe(request.variants.primary, request)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setattr(npu, "DEV", tmp_path / "dev")
    monkeypatch.setattr(npu, "SYS", tmp_path / "sys")
    monkeypatch.setattr(npu, "_package_folder", machine.package)
    monkeypatch.setattr("edgesight.boards.system.LIBRARY_FOLDERS", ())
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))
    return machine


def test_it_says_what_to_install_and_auto_says_so_only_beside_an_npu(machine):
    assert "needs ai-edge-litert" in machine.probe().reason
    machine.add_litert(npu.INTEL)
    assert "pip install --no-deps openvino==" in machine.probe().reason
    assert not machine.probe().notable
    machine.add_accelerator("intel_vpu")
    assert machine.probe().notable


@pytest.mark.parametrize("folder", ["lib", "site/openvino/libs"])
@pytest.mark.parametrize(("driver", "emulated"), [(None, True), ("amdxdna", True), ("intel_vpu", False)])
def test_openvino_is_emulated_unless_the_npu_is_intel_s(machine, folder, driver, emulated):
    machine.add_litert(npu.INTEL)
    machine.add_libraries(npu.INTEL, folder)
    if driver:
        machine.add_accelerator(driver)
    assert machine.probe().emulated == emulated


def test_another_device_or_library_gets_a_compiled_file_of_its_own(machine):
    def compiled():
        return machine.probe().specs[0].options["compiled"]

    machine.add_litert(npu.INTEL)
    machine.add_libraries(npu.INTEL)
    files = [compiled(), compiled()]
    machine.add_accelerator("intel_vpu")
    files.append(compiled())
    machine.add(f"lib/{npu.INTEL.libraries[0]}", text="a newer one")
    files.append(compiled())
    assert files[0] == files[1]
    assert len(set(files)) == 3


def test_qualcomm_needs_its_device_and_then_its_libraries_or_its_package(machine):
    machine.add_litert(npu.QUALCOMM)
    assert machine.probe() == Absent("no Qualcomm NPU is present")
    machine.add("dev/fastrpc-cdsp")
    assert "libQnnHtp.so" in machine.probe().reason
    machine.add_libraries(npu.QUALCOMM)
    assert "libQnnHtp.so" in machine.probe().specs[0].options["libraries"]
    machine.add(f"site/{npu.QUALCOMM.package}/__init__.py")
    assert machine.probe().specs[0].options["libraries"] == ""
    assert not machine.probe().emulated


def test_a_library_that_can_t_be_loaded_is_named(machine):
    pytest.importorskip("ai_edge_litert")
    machine.add_litert(npu.INTEL)
    machine.add_libraries(npu.INTEL)
    with pytest.raises(Unavailable, match=r"can't be loaded: .*libopenvino"):
        npu.prepare(machine.probe().specs[0])


def test_the_libraries_are_those_that_litert_s_dispatch_library_asks_for():
    pytest.importorskip("ai_edge_litert")
    wheel = Path(importlib.util.find_spec("ai_edge_litert").origin).parent
    (dispatch,) = wheel.glob("vendors/*/dispatch/*.so")
    content = dispatch.read_bytes()
    assert all(name.encode() in content for name in npu.VENDORS[dispatch.parents[1].name].libraries)
