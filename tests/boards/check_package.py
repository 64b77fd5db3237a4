"""The .deb on Debian 13. The checks under systemd share one container, and run in order."""

import json
import os
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPSConnection

import pytest
from installer import places
from installer.environment import TESTED_VERSIONS

from tests.boards import kit
from tests.boards.check_systemd import BROKER_WITH_A_PASSWORD, CAMERA, SHED, configure
from tests.boards.container import TIMEOUT, Container, printed_password
from tests.boards.emulation import EmulatedBoard
from tests.boards.roots import foreign_root
from tests.device.test_released_folder import FROZEN
from tests.support.broker import Broker, Subscriber
from tests.support.system import ROOT, free_port, wait_for

RELEASED = FROZEN.name  # a commit
APT = "DEBIAN_FRONTEND=noninteractive apt-get --yes"
TRACES = "find /etc /opt /usr /var/lib /var/cache -name '*edgesight*' -prune ! -path '/var/lib/dpkg/*' | sort"
# pip reads markers as the machine that builds, so what the target's Python needs is asked of that Python.
LIBRARIES = """
import importlib.metadata as metadata, sysconfig
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
site = [sysconfig.get_path("purelib")]
held = {canonicalize_name(each.name): each for each in metadata.distributions(path=site)}
for name, each in held.items():
    print(f"{name}=={each.version}")
    for needed in map(Requirement, each.requires or ()):
        extras = ["onnx", "onvif"] if name == "edgesight" else [""]
        if not needed.marker or any(needed.marker.evaluate({"extra": extra}) for extra in extras):
            assert held[canonicalize_name(needed.name)].version in needed.specifier, needed
import onvif, systemd.journal, wsdiscovery
"""
EMULATED = """
[mqtt]
host = "127.0.0.1"
port = {broker}

[web]
listen = "127.0.0.1:{page}"
tls = true

[models.detector]
backends = ["xnnpack"]

[cameras.still]
source = "mirror/{picture}"
loop = true
motion = false
fps = 0.2
"""


def build(architecture, folder):
    command = [ROOT / "scripts/package", "--architecture", architecture, "--output", folder]
    subprocess.run(command, env=os.environ | {"EDGESIGHT_PYTHON": sys.executable}, check=True, timeout=1200)
    [package] = folder.glob(f"edgesight_*_{architecture}.deb")
    print(f"{package.name}: {package.stat().st_size / 1e6:.0f} MB")
    return package


def assert_holds_the_tested_libraries(listing):
    held = {line for line in listing.split() if not line.startswith("edgesight==")}
    assert held
    assert held <= {pin.replace("backports.", "backports-") for pin in TESTED_VERSIONS}


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with Container(tmp_path_factory.mktemp("package") / "root", "trixie") as container:
        container.run(f"install -D /root/kit/mirror/{kit.PICTURE} /srv/pictures/{kit.PICTURE}")
        build("amd64", container.path("/srv/package"))
        container.run(BROKER_WITH_A_PASSWORD)
        yield container


def install(box, options=""):
    return box.attempt(f"{APT} install {options} /srv/package/edgesight_*.deb 2>&1")


def installed(box, options=""):
    done = install(box, options)
    assert done.returncode == 0, f"{done.stdout}\n{box.journal()}"
    return done.stdout


def test_apt_alone_gives_a_service_that_serves_the_page_by_tls(box):
    print(output := installed(box))
    assert (box.unit("ActiveState"), box.unit("UnitFileState")) == ("active", "enabled")
    assert box.run(f"ps -o user:20= {box.unit('MainPID')}") == "edgesight"
    assert box.open_ports() == {8080}
    assert (box.page_status(printed_password(output)), box.page_status("a guess")) == (200, 401)
    assert box.run(f"stat -c '%a %U:%G' {places.CONFIG}") == "640 edgesight:edgesight"
    assert box.run("systemd-analyze verify --recursive-errors=no edgesight.service 2>&1") == ""
    assert box.attempt("python3 -c 'import ensurepip'").returncode != 0
    assert box.page_status(box.run("edgesight password").split()[-1]) == 200


def test_it_holds_the_tested_libraries_and_all_that_they_need(box):
    box.path("/root/libraries.py").write_text(LIBRARIES)
    assert_holds_the_tested_libraries(box.run(f"{places.CURRENT}/bin/python /root/libraries.py"))


def test_the_default_detector_needs_no_download(box):
    login = SHED.partition("[models")[0]
    configure(box, login + CAMERA.format("pets"))
    box.run("systemctl restart edgesight")
    assert "cat" in {each["label"] for each in box.result("pets")["detections"]}
    assert "yolox" in box.journal() + box.run("edgesight check")


def test_the_script_leaves_a_package_alone(box):
    for option in ["--wheels /root/kit/wheels", "--purge"]:
        assert "installed as a package" in box.attempt(f"/root/kit/clone/scripts/install {option}").stderr
    assert box.unit("ActiveState") == "active"


def test_an_upgrade_of_the_package_restarts_the_service_unless_it_was_turned_off(box):
    config, daemon = box.path(places.CONFIG).read_text(), box.unit("MainPID")
    assert "Password:" not in installed(box, "--reinstall")
    assert box.unit("MainPID") not in (daemon, "0")
    assert (box.path(places.CONFIG).read_text(), box.open_ports()) == (config, set())
    box.run("systemctl disable --now edgesight && dpkg-reconfigure edgesight")
    assert (box.unit("ActiveState"), box.unit("UnitFileState")) == ("inactive", "disabled")


def test_removal_keeps_config_and_state_and_a_purge_leaves_nothing(box):
    box.run(f"systemctl enable --now edgesight && {APT} remove edgesight")
    assert box.attempt("pgrep --uid edgesight").stdout == ""
    assert box.run(TRACES).split() == [str(places.CONFIG.parent), str(places.STATE)]
    box.run(f"{APT} purge edgesight")
    assert box.run(TRACES) == ""
    assert box.attempt("id edgesight").returncode != 0


def test_it_takes_over_a_released_script_install_with_everything_kept(box):
    def totals():
        """From the daemon that runs now, and not from what the broker has retained."""
        box.run("systemctl stop edgesight mosquitto && rm -f /var/lib/mosquitto/*")
        box.run("systemctl start mosquitto && systemctl start edgesight")
        count = json.loads(box.message("yard/line/gate/count"))
        return count["left_to_right"], count["right_to_left"]

    (clone := box.path("/root/released")).mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASED, *kit.CLONED], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", clone], input=archive, check=True)
    box.run("EDGESIGHT_MIRROR=/root/kit/mirror /root/released/scripts/install --wheels /root/kit/wheels")
    box.run("systemctl stop edgesight")
    subprocess.run(["cp", "-rT", FROZEN / "state", box.path(places.STATE)], check=True)
    box.run(f"chown -R edgesight: {places.STATE} && mkdir {places.UNIT_OVERRIDES}")
    box.path(places.UNIT_OVERRIDES / "own.conf").write_text("[Service]\nNice=3\n")
    configure(box, config := SHED + CAMERA.format("yard"))
    box.run("systemctl daemon-reload")
    assert totals() == (1, 0)
    taught = box.run(f"cd {places.STATE} && find taught -type f | sort")

    # First with a fault that only the package's service has: the script install must come back.
    box.path(fault := places.UNIT_OVERRIDES / "fault.conf").write_text(
        f"[Service]\nExecStartPre=test -e {places.UNIT}\n"
    )
    assert "the previous one is back" in install(box).stdout
    assert str(places.RELEASES) in box.run(f"ps -o args= -ww {box.unit('MainPID')}")
    assert box.unit("UnitFileState") == "enabled"
    output = box.run(f"rm {fault} && dpkg --configure edgesight")

    assert "Password:" not in output
    assert str(places.PACKAGED) in box.run(f"ps -o args= -ww {box.unit('MainPID')}")
    assert box.open_ports() == set()
    assert (box.unit("FragmentPath"), box.unit("Nice")) == (str(places.PACKAGED_UNIT), "3")
    wanted = "/etc/systemd/system/multi-user.target.wants/edgesight.service"
    assert box.run(f"readlink -e {wanted}") == str(places.PACKAGED_UNIT)
    assert box.run("command -v edgesight") == str(places.PACKAGED_COMMAND)
    assert box.run("find /etc/udev /etc/sysusers.d /opt -name '*edgesight*.*' -maxdepth 2") == ""
    assert not box.path(places.RELEASES).exists()
    # What the page had drawn moves from the state into the config, after the lines that were there.
    kept = box.path(places.CONFIG).read_text()
    assert set(config.splitlines()) <= set(kept.splitlines())
    assert "privacy_masks" in kept
    assert box.run(f"cd {places.STATE} && find taught -type f | sort") == taught
    assert totals() == (1, 0)
    assert box.result("yard")["frame"] >= 0

    box.run(f"{APT} purge edgesight")
    assert box.run(TRACES) == ""


def test_the_arm64_package_starts_under_emulation(tmp_path):
    """Unpacked and run by hand: neither its scripts nor systemd run here."""
    root, folder = tmp_path / "root", tmp_path / "kit"
    kit.pack(folder)
    subprocess.run(["cp", "-a", "--reflink=auto", foreign_root("arm64", "trixie"), root], check=True)
    subprocess.run(["dpkg-deb", "--extract", build("arm64", tmp_path), root], check=True)
    (root / places.CURRENT.relative_to("/")).symlink_to(places.PACKAGED)
    board, port = EmulatedBoard(root, "arm64", "cortex-a53", folder), free_port()
    assert_holds_the_tested_libraries(board.run(places.CURRENT / "bin/python", "-c", LIBRARIES))

    serve = "env -u EDGESIGHT_MIRROR STATE_DIRECTORY=/kit/state edgesight run -c /kit/board.toml &"
    until_done = "until [ -e /kit/done ]; do sleep 1; done"
    with Broker() as broker, Subscriber(broker.port) as subscriber, ThreadPoolExecutor() as pool:
        (folder / "board.toml").write_text(
            EMULATED.format(broker=broker.port, page=port, picture=kit.PICTURE)
        )
        pool.submit(board.run, "sh", "-c", f"{serve} {until_done}")
        try:
            result = subscriber.wait("edgesight/+/still/result", seconds=5 * TIMEOUT).json
            certificate = wait_for(lambda: next(folder.rglob("page-certificate.pem"), None))
            context = ssl.create_default_context(cafile=certificate)
            page = HTTPSConnection("127.0.0.1", port, context=context, timeout=TIMEOUT)
            page.request("GET", "/")
            assert page.getresponse().status == 200
        finally:
            (folder / "done").touch()
    assert result["backend"] == "xnnpack"
    assert "cat" in {each["label"] for each in result["detections"]}
