"""Plans and refusals. Real installs need a machine to spare, and are in tests/boards."""

import functools
import io
import json
import os
import subprocess
import sys
import sysconfig
import threading
import venv
from contextlib import redirect_stdout
from dataclasses import replace
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from installer import __main__ as installer
from installer import environment, farewell, libedgetpu, offline, packages, places
from installer.steps import Step, carry_out, run

from edgesight.boards.builds import XNNPACK_PACKAGE, Board, build_for, has_pi_camera, this_board
from edgesight.cli.setup import first_config
from edgesight.errors import EdgesightError
from tests.support.system import ROOT, tool

NEON = frozenset({"neon", "vfpv4", "hard-float"})
PC = Board("x86_64", "x86_64", (3, 11), (2, 36))
PI_2 = Board("armv7l", "armv7l", (3, 11), (2, 36), NEON)
PI_ZERO = Board("armv6l", "armv6l", (3, 11), (2, 36))


def dry_run(*arguments):
    tool("apt-get")
    command = [ROOT / "scripts/install", "--dry-run", *arguments]
    env = os.environ | {"EDGESIGHT_PYTHON": sys.executable}
    return subprocess.run(command, env=env, capture_output=True, text=True, cwd="/")


@pytest.mark.slow
def test_a_dry_run_shows_the_plan_and_changes_nothing():
    watched = [places.HOME, places.UNIT, places.SYSUSERS, places.CONFIG.parent]
    before = [path.exists() for path in watched]
    done = dry_run()
    assert done.returncode == 0, done.stderr
    for expected in [build_for(this_board()), places.CONFIG, places.UNIT, places.UDEV_RULES]:
        assert str(expected) in done.stdout
    assert [path.exists() for path in watched] == before


@pytest.mark.slow
def test_only_a_purge_removes_config_and_state():
    for path in [places.CONFIG.parent, places.STATE]:
        assert str(path) not in dry_run("--uninstall").stdout.split()
        assert str(path) in dry_run("--purge").stdout.split()


def test_wheels_are_chosen_for_the_described_board(tmp_path, monkeypatch):
    monkeypatch.setattr(offline, "system_numpy_version", lambda: "1.24.2")
    description = tmp_path / "board.json"
    description.write_text(offline.describe(PI_2))
    assert offline.read_description(description.read_text()) == (PI_2, "1.24.2")

    plan = dry_run("--download", tmp_path / "wheels", "--board", description).stdout
    assert "tflite-runtime==2.14.0" in plan
    assert "opencv-python" not in plan
    assert "manylinux_2_34_armv7l" in offline.platform_tags(PI_2)
    assert "manylinux_2_37_armv7l" not in offline.platform_tags(PI_2)


@pytest.mark.parametrize("content", ["", "[]", "3", json.dumps({"architecture": "armv7l"})])
def test_a_bad_description_gets_one_message(tmp_path, content):
    (tmp_path / "board.json").write_text(content)
    done = dry_run("--download", tmp_path, "--board", tmp_path / "board.json")
    assert done.returncode == 2
    assert done.stderr == "install: --board needs a file that `scripts/install --describe` wrote\n"


def test_a_missing_wheel_folder_is_refused_before_any_step(tmp_path):
    done = dry_run("--wheels", tmp_path / "absent")
    assert (done.returncode, done.stdout) == (2, "")
    assert "absent is not a folder" in done.stderr


def test_an_upgrade_finds_the_extras_that_still_exist(tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "CURRENT", tmp_path)
    assert environment.installed_extras() == []
    (tmp_path / environment.EXTRAS_RECORD).write_text("demo retired")
    assert environment.installed_extras() == ["demo"]


@pytest.mark.parametrize(
    ("addresses", "has_avahi", "expected"),
    [
        ("fd00::5 192.0.2.7 172.17.0.1", False, "https://192.0.2.7:8080"),
        ("192.0.2.7", True, "https://192.0.2.7:8080 or https://shed.local:8080"),
        ("", False, "https://shed:8080"),
    ],
)
def test_only_a_fresh_install_prints_the_password(tmp_path, monkeypatch, addresses, has_avahi, expected):
    monkeypatch.setattr(places, "CONFIG", tmp_path / "edgesight.toml")
    monkeypatch.setattr(farewell, "AVAHI", tmp_path if has_avahi else tmp_path / "absent")
    monkeypatch.setattr(farewell, "output_of", lambda *_: addresses)
    monkeypatch.setattr(farewell.socket, "gethostname", lambda: "shed.example")
    places.CONFIG.write_text(first_config([], "open-sesame"))
    assert f" {expected}\n  Password:  open-sesame\n" in farewell.after_install(wrote_config=True)
    assert "open-sesame" not in farewell.after_install(wrote_config=False)


def test_the_packages_scripts_are_sound_shell():
    scripts = [ROOT / "scripts/packager/debian" / name for name in ("postinst", "prerm", "postrm")]
    verdict = subprocess.run([tool("shellcheck"), *scripts], capture_output=True, text=True)
    assert (verdict.returncode, verdict.stdout) == (0, "")


def test_openblas_is_added_only_where_numpy_runs_the_model(monkeypatch):
    tool("apt-get")
    monkeypatch.setattr(packages, "installed_version", lambda name: name != packages.OPENBLAS)
    assert packages.steps(build_for(PI_2), offline=False) == []
    [step] = packages.steps(build_for(PI_ZERO), offline=True)
    assert packages.OPENBLAS in step.description
    assert step.if_it_fails  # Debian has none for armel


@pytest.mark.parametrize(
    ("board", "offered", "is_added"),
    [
        pytest.param(PI_2, {"libc6", XNNPACK_PACKAGE}, True, id="a runtime without it"),
        pytest.param(PI_ZERO, {"libc6", XNNPACK_PACKAGE}, True, id="no runtime"),
        pytest.param(PI_2, set(), True, id="no package lists yet"),
        pytest.param(PI_2, {"libc6"}, False, id="not offered"),
        pytest.param(PC, {"libc6", XNNPACK_PACKAGE}, False, id="the runtime has it"),
    ],
)
def test_xnnpack_is_added_where_no_runtime_has_it(monkeypatch, board, offered, is_added):
    tool("apt-get")
    monkeypatch.setattr(packages, "installed_version", lambda name: name != XNNPACK_PACKAGE)
    monkeypatch.setattr(packages, "_is_offered", offered.__contains__)
    plan = packages.steps(build_for(board), offline=True)
    assert [XNNPACK_PACKAGE in step.description and bool(step.if_it_fails) for step in plan] == [
        True
    ] * is_added


@pytest.mark.parametrize(
    ("board", "by_apt", "by_pip"),
    [(PC, False, True), (replace(PI_2, glibc=(2, 41)), True, False), (PI_2, False, False)],
    ids=["wheels", "Debian 13", "Debian 12"],
)
def test_onnx_runtime_is_added_where_the_board_has_it(tmp_path, monkeypatch, board, by_apt, by_pip):
    tool("apt-get")
    monkeypatch.setattr(packages, "installed_version", lambda name: "onnx" not in name)
    recipe = environment.Recipe(build_for(board))
    plans = packages.steps(recipe.build, offline=True), environment.optional_steps(tmp_path, recipe)
    notes = [[step.if_it_fails for step in plan if "onnxruntime" in step.description] for plan in plans]
    assert notes == [[environment.WITHOUT_ONNX] * by_apt, [environment.WITHOUT_ONNX] * by_pip]


def test_onnx_runtime_leaves_the_system_s_numpy_alone(tmp_path, monkeypatch):
    commands = []
    monkeypatch.setattr(environment, "run", lambda *command: commands.append(command))
    monkeypatch.setattr(environment, "system_numpy_version", lambda: "1.24.2")
    recipe = environment.Recipe(build_for(replace(PC, has_picamera2=True)))
    environment.optional_steps(tmp_path, recipe)[-1].action()
    assert commands[0][-3:] == (*recipe.build.onnx_wheels, "numpy==1.24.2")


def test_the_tested_versions_are_taken_as_far_as_the_board_allows(tmp_path):
    everything = environment.Recipe(build_for(PC), environment.EXTRAS)
    wanted = {environment.name_of(line).replace("_", "-") for line in everything.requirements}
    assert wanted <= set(map(environment.name_of, everything.pins))

    on_a_pi = set(map(environment.name_of, environment.Recipe(build_for(PI_2), environment.EXTRAS).pins))
    assert {"paho-mqtt", "waitress"} <= on_a_pi
    assert not {"numpy", "av", "ml-dtypes"} & on_a_pi

    [paho] = [pin for pin in everything.pins if pin.startswith("paho")]
    (tmp_path / f"paho_mqtt-{paho.partition('==')[2]}-py3-none-any.whl").touch()
    (tmp_path / "av-12.0.0-cp311-cp311-linux_x86_64.whl").touch()
    assert environment.Recipe(build_for(PC), wheels=tmp_path).pins == [paho]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ("", None),
        ("av.open = lambda *a, real=av.open, **k: real(*a, **k) if 'w' in a else real(*a, gone=1)", "gone"),
        ("cv2.transform = lambda pixels, matrix, dst: pixels", "was seen as"),
    ],
    ids=["sound", "PyAV has changed", "wrong colours"],
)
def test_an_environment_must_take_a_clip_through_a_model(tmp_path, capfd, damage, cause):
    venv.create(tmp_path)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path}))
    borrow = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (site / "libraries.pth").write_text(f"{borrow}; import av, cv2; {damage}")
    if cause is None:
        environment.verify(tmp_path)
    else:
        with pytest.raises(EdgesightError, match="can't take a clip through a model"):
            environment.verify(tmp_path)
        assert cause in capfd.readouterr().err


@pytest.mark.parametrize(
    ("node", "asked", "added"),
    [
        ("unicam-image", False, True),
        ("rp1-cfe-csi2_ch0", False, True),
        ("C270", False, False),
        ("C270", True, True),
    ],
)
def test_raspberry_pi_os_lite_gets_picamera2_for_a_pi_camera(tmp_path, monkeypatch, node, asked, added):
    tool("apt-get")
    (tmp_path / "sys/class/video4linux/video0").mkdir(parents=True)
    (tmp_path / "sys/class/video4linux/video0/name").write_text(node)
    monkeypatch.setattr(packages, "has_pi_camera", lambda: has_pi_camera(tmp_path))
    monkeypatch.setattr(packages, "RASPBERRY_PI_OS_MARK", tmp_path)
    monkeypatch.setattr(packages, "installed_version", lambda _: None)
    monkeypatch.setattr(installer, "this_board", lambda: replace(PC, architecture="aarch64"))
    monkeypatch.setattr(sys, "argv", ["install", "--dry-run", *["--picamera2"] * asked])
    with redirect_stdout(io.StringIO()) as plan:
        installer.main()
    assert ("python3-picamera2" in plan.getvalue()) == added
    assert ("PyAV from the system's packages" in plan.getvalue()) == added


def test_only_a_step_with_a_note_may_fail(capsys):
    done = []
    plan = [
        Step("optional", lambda: run("false"), "Never mind."),
        Step("second", lambda: done.append(2)),
        Step("needed", lambda: run("false")),
        Step("fourth", lambda: done.append(4)),
    ]
    with pytest.raises(EdgesightError, match="`false` failed"):
        carry_out(plan, dry_run=False)
    assert done == [2]
    assert "Never mind." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("board", "corals", "installed", "expected"),
    [
        (PC, [], None, None),
        (PC, ["usb:0"], "16.0tf2.19.1-1", None),
        (PC, ["usb:0"], None, "/16.0TF2.19.1-1/libedgetpu1-std_16.0tf2.19.1-1."),
        (PC, ["usb:0"], "16.0", "in place of 16.0\n"),
        (PI_2, ["usb:0"], None, "Left to you: install libedgetpu 16.0tf2.13.1"),
        (PI_ZERO, ["usb:0"], None, "A Coral needs a native runtime"),
    ],
)
def test_libedgetpu_is_offered_to_a_coral_that_lacks_it(monkeypatch, board, corals, installed, expected):
    tool("dpkg")
    monkeypatch.setattr(libedgetpu, "find_corals", lambda: corals)
    monkeypatch.setattr(packages, "installed_version", lambda _: installed)
    plan = libedgetpu.steps(build_for(board), agreed=False)
    assert expected in plan[0].description if expected else not plan


@pytest.fixture
def releases(tmp_path, monkeypatch):
    """A folder that a local server offers in place of the releases page."""
    tool("dpkg")
    server = HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    monkeypatch.setattr(libedgetpu, "LIBEDGETPU_RELEASES", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr(libedgetpu, "find_corals", lambda: ["usb:0"])
    monkeypatch.setattr(packages, "installed_version", lambda _: None)
    monkeypatch.delenv("EDGESIGHT_MIRROR", raising=False)
    yield tmp_path
    server.shutdown()
    server.server_close()


def test_libedgetpu_is_installed_only_when_agreed_and_may_fail(releases, monkeypatch, capsys):
    build, given_to_apt = build_for(PC), []
    monkeypatch.setattr(packages, "install", lambda _, path: given_to_apt.append(Path(path).read_text()))

    carry_out(libedgetpu.steps(build, agreed=True), dry_run=False)
    assert "404" in capsys.readouterr().err

    package = releases / libedgetpu.package_url(build.runtime).split("/", 3)[3]
    package.parent.mkdir(parents=True)
    package.write_text("a package")
    carry_out(libedgetpu.steps(build, agreed=False), dry_run=False)
    assert given_to_apt == []
    carry_out(libedgetpu.steps(build, agreed=True), dry_run=False)
    assert given_to_apt == ["a package"]
