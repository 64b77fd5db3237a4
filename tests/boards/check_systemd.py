"""The service's whole life under real systemd. The checks share one container, and run in order."""

import json
import re
import shutil
import tomllib

import pytest
from installer import places

from tests.boards import kit
from tests.boards.container import INSTALL, TIMEOUT, Container, printed_password
from tests.device.shed import DOOR
from tests.device.test_released_folder import FROZEN
from tests.support.system import wait_for
from tests.teaching.doors import door
from tests.web.yard import Camera

SHED = """
[device]
name = "shed"

[mqtt]
username = "shed"
password_file = "mqtt-password"

[models.coco]
name = "ssd-mobilenet-v1"
threshold = 0.4
"""
CAMERA = """
[cameras.{}]
source = "/srv/pictures"
loop = true
motion = false
fps = 1
"""
BROKER_WITH_A_PASSWORD = """set -e
mosquitto_passwd -b -c /etc/mosquitto/passwords shed correct-horse
chown mosquitto /etc/mosquitto/passwords
printf 'listener 1883 127.0.0.1\\npassword_file /etc/mosquitto/passwords\\n' > /etc/mosquitto/conf.d/shed.conf
systemctl restart mosquitto
install -d -m 0700 /etc/credstore
echo correct-horse > /etc/credstore/mqtt-password
"""
# The installer would give this machine a runtime, so its step for the system's packages is run alone.
PACKAGES_FOR_NO_RUNTIME = """
from dataclasses import replace
from edgesight.boards.builds import build_for, this_board
from installer import packages, steps
steps.carry_out(packages.steps(replace(build_for(this_board()), runtime=None), offline=False), dry_run=False)
"""
ONE_CAMERA = SHED + CAMERA.format("pets")
TWO_CAMERAS = ONE_CAMERA + CAMERA.format("yard")


@pytest.fixture(scope="module", params=["bookworm", "trixie"])
def box(request, tmp_path_factory):
    with Container(tmp_path_factory.mktemp("systemd") / "root", request.param) as container:
        container.run(f"install -D /root/kit/mirror/{kit.PICTURE} /srv/pictures/{kit.PICTURE}")
        yield container


def configure(box, text):
    box.path(places.CONFIG).write_text(text)


def releases(box):
    return sorted(path.name for path in box.path(places.RELEASES).iterdir())


def change_source(box, module, addition):
    with (box.kit / "clone/daemon/edgesight" / module).open("a") as file:
        file.write(addition)


def test_a_dry_run_changes_nothing(box):
    listing = "find /etc /opt /usr/local /var/lib/dpkg/status /root/kit -printf '%p %T@\\n'"
    before = box.run(listing)
    assert "Install system packages: python3-venv python3-systemd" in box.run(f"{INSTALL} --dry-run")
    assert box.run(listing) == before


def test_one_command_gives_a_running_enabled_service(box):
    box.run("systemctl stop mosquitto")
    print(output := box.run(f"umask 077; {INSTALL}"))
    assert (box.unit("ActiveState"), box.unit("UnitFileState")) == ("active", "enabled")
    assert box.unit("StatusText")
    assert box.run(f"ps -o user:20= {box.unit('MainPID')}") == "edgesight"
    assert {"video", "render", "plugdev", "apex"} <= set(box.run("id -Gn edgesight").split())
    assert box.run(f"stat -c '%a %U:%G' {places.CONFIG}") == "640 edgesight:edgesight"
    assert list(box.path(places.UDEV_RULES).glob("*edgesight*"))
    assert box.run("edgesight --version").startswith("edgesight")
    assert box.open_ports() == {8080}
    assert (box.page_status(printed_password(output)), box.page_status("a guess")) == (200, 401)
    assert printed_password(output) not in box.journal()
    box.run(f"{places.CURRENT}/bin/python -c 'import onnx, onvif, wsdiscovery'")
    box.run(f"{places.CURRENT}/bin/pip show onnxruntime")


def test_one_command_replaces_a_lost_password(box):
    old = tomllib.loads(box.path(places.CONFIG).read_text())["web"]["password"]
    new = box.run("edgesight password").split()[-1]
    assert (box.page_status(new), box.page_status(old)) == (200, 401)
    assert box.run(f"stat -c '%a %U:%G' {places.CONFIG}") == "640 edgesight:edgesight"


def test_systemd_finds_the_unit_sound_and_tight(box):
    assert box.run("systemd-analyze verify --recursive-errors=no edgesight.service 2>&1") == ""
    exposure = re.search(
        r"Overall exposure level for \S+ ([\d.]+)", box.run("systemd-analyze security edgesight")
    )
    print(exposure[0])
    assert float(exposure[1]) <= 2.5


def test_results_reach_a_broker_whose_password_is_a_credential(box):
    box.run(BROKER_WITH_A_PASSWORD)
    configure(box, ONE_CAMERA)
    box.run(f"edgesight check -c {places.CONFIG} && systemctl restart edgesight")
    result = box.result("pets")
    kit.assert_sees_the_animals(result)
    assert result["backend"] == "xnnpack"


def test_a_video_gives_events(box):
    box.run(f"install /root/kit/mirror/{kit.CLIP} /srv/{kit.CLIP}")
    configure(box, ONE_CAMERA + f'[cameras.room]\nsource = "/srv/{kit.CLIP}"\nlabels = ["person"]\n')
    box.run("edgesight check && systemctl reload edgesight")
    event = json.loads(box.message("room/event"))
    assert (event["type"], event["label"]) == ("start", "person")
    configure(box, ONE_CAMERA)
    box.run("systemctl reload edgesight")


def test_the_journal_has_fields_and_no_password(box):
    text = box.run("journalctl --unit=edgesight --output=json")
    entries = map(json.loads, text.splitlines())
    assert any(entry.get("LOGGER", "").startswith("edgesight.") for entry in entries)
    assert "correct-horse" not in text


def test_a_reload_adds_a_camera_and_restarts_nothing_else(box):
    find_worker = f"pgrep --oldest --parent {box.unit('MainPID')}"
    worker, frame = box.run(find_worker), box.result("pets")["frame"]
    configure(box, TWO_CAMERAS)
    box.run("systemctl reload edgesight")
    kit.assert_sees_the_animals(box.result("yard"))
    assert box.run(find_worker) == worker
    assert box.result("pets")["frame"] > frame


def test_a_bad_config_fails_the_reload_and_the_old_one_runs_on(box):
    daemon = box.unit("MainPID")
    configure(box, ONE_CAMERA + "fsp = 3\n")
    assert box.attempt("systemctl reload edgesight").returncode != 0
    wait_for(lambda: "fsp" in box.journal())
    assert box.result("yard")["detections"]
    assert (box.unit("MainPID"), box.unit("ActiveState")) == (daemon, "active")


def test_a_bad_config_is_not_restarted_in_a_loop(box):
    assert box.attempt("systemctl restart edgesight").returncode != 0
    assert (box.unit("SubState"), box.unit("ExecMainStatus")) == ("failed", "2")
    configure(box, ONE_CAMERA)
    box.run("systemctl start edgesight")


def test_an_absent_broker_and_camera_are_no_reason_to_restart(box):
    configure(box, ONE_CAMERA + '[cameras.gone]\nsource = "/dev/video9"\n')
    box.run("systemctl stop mosquitto && systemctl reload edgesight")
    daemon, feeds = box.unit("MainPID"), set()
    # Six feeds span more than the watchdog's deadline.
    wait_for(
        lambda: (
            feeds.add(box.run("sleep 1; systemctl show edgesight -P WatchdogTimestamp")) or len(feeds) > 6
        ),
        400,
    )
    assert box.unit("MainPID") == daemon
    box.run("systemctl start mosquitto")
    assert box.result("pets")["detections"]


def test_the_watchdog_replaces_a_frozen_daemon(box):
    frozen = box.unit("MainPID")
    box.run(f"kill -STOP {frozen}")
    wait_for(lambda: box.run("sleep 1; systemctl show edgesight -P MainPID") not in (frozen, "0"), TIMEOUT)
    assert "Watchdog timeout" in box.run("journalctl --unit=edgesight")
    assert box.result("pets")["detections"]


def test_running_the_installer_again_keeps_everything(box):
    box.run(f"touch {places.STATE}/keepsake")
    before = releases(box), box.path(places.CONFIG).read_text()
    assert "is up to date" in box.run(INSTALL)
    assert (releases(box), box.path(places.CONFIG).read_text()) == before
    assert box.unit("ActiveState") == "active"


def test_an_upgrade_that_cant_be_built_leaves_the_service_alone(box):
    before = releases(box), box.unit("MainPID")
    change_source(box, "errors.py", "# newer\n")
    assert box.attempt("/root/kit/clone/scripts/install --wheels /srv/pictures").returncode == 1
    assert (releases(box), box.unit("MainPID")) == before


def test_an_upgrade_that_cant_open_video_leaves_the_service_alone(box):
    before = releases(box), box.unit("MainPID")
    module = box.kit / "clone/daemon/edgesight/cameras/decoder.py"
    sound = module.read_text()
    module.write_text(sound.replace("timeout=timeout,", "time_out=timeout,"))
    assert "can't take a clip through a model" in box.attempt(INSTALL).stderr
    module.write_text(sound)
    assert (releases(box), box.unit("MainPID")) == before


def test_an_upgrade_keeps_config_and_state_and_can_do_without_onvif(box):
    [old], config = releases(box), box.path(places.CONFIG).read_text()
    box.run("rm /root/kit/wheels/lxml-*")
    output = box.run(f"{INSTALL} 2>&1")
    assert "won't search for cameras" in output
    assert "Password:" not in output
    assert box.open_ports() == set()
    [new] = releases(box)
    assert new != old
    assert new in box.run(f"ps -o args= -ww {box.unit('MainPID')}")
    assert box.path(places.CONFIG).read_text() == config
    assert box.path(places.STATE / "keepsake").exists()
    assert box.result("pets")["detections"]


def test_an_upgrade_that_cant_start_is_undone(box):
    before = releases(box)
    sound = (module := box.kit / "clone/daemon/edgesight/errors.py").read_text()
    change_source(box, module.name, "import os\nassert 'NOTIFY_SOCKET' not in os.environ\n")
    assert "the previous one is back" in box.attempt(INSTALL).stderr
    module.write_text(sound)
    assert releases(box) == before
    assert box.result("pets")["detections"]


def test_with_no_runtime_the_installer_adds_xnnpack_where_debian_has_it(box):
    box.run(f"rm -r {places.CURRENT}/lib/*/site-packages/ai_edge_litert*")
    box.path("/root/packages.py").write_text(PACKAGES_FOR_NO_RUNTIME)
    print(box.run("PYTHONPATH=/root/kit/clone/scripts:/root/kit/clone/daemon python3 -BP /root/packages.py"))
    box.run("systemctl restart edgesight")
    result = box.result("pets")
    assert result["backend"] == ("xnnpack" if "trixie" in box.run("cat /etc/os-release") else "numpy")
    kit.assert_sees_the_animals(result)


def test_root_acts_on_the_config_as_the_services_user(box):
    configure(box, ONE_CAMERA.replace("mqtt-password", "/etc/shadow"))
    assert "Permission denied" in box.attempt("edgesight check").stderr
    box.run("echo not-for-the-service > /etc/credstore/other")
    configure(box, ONE_CAMERA.replace("mqtt-password", "other"))
    assert "can't open the file" in box.attempt("edgesight check").stderr
    configure(box, ONE_CAMERA)
    box.run("edgesight check")


def test_a_stop_is_clean(box):
    box.run("systemctl stop edgesight")
    assert (box.unit("Result"), box.unit("ExecMainStatus")) == ("success", "0")
    assert box.message("status") == "offline"
    assert box.attempt("pgrep --uid edgesight").stdout == ""


def test_uninstall_keeps_config_and_state_and_purge_leaves_nothing(box):
    traces = "find /etc /opt /usr/local /var/lib /var/cache -name '*edgesight*' -prune | sort"
    box.run(f"systemctl start edgesight && {INSTALL} --uninstall")
    assert box.unit("LoadState") == "not-found"
    assert box.run(traces).split() == [str(places.CONFIG.parent), str(places.STATE)]
    box.run(f"{INSTALL} --purge")
    assert box.run(traces) == ""
    assert box.attempt("id edgesight").returncode != 0


def test_a_backup_gives_a_fresh_install_the_same_totals_masks_and_answers(box):
    """The first install starts from what an earlier release stored, and is then changed over MQTT."""

    def facts():
        camera = tomllib.loads(box.path(places.CONFIG).read_text())["cameras"]["yard"]
        return json.loads(box.message("yard/line/gate/count")), camera["privacy_masks"], camera["states"]

    def wait_answer(label):
        (camera := Camera()).show((DOOR, door(label, 1)))
        box.path("/srv/door.jpg").write_bytes(camera.jpeg)
        wait_for(lambda: box.message("yard/state/garage") == label, TIMEOUT)

    box.run(f"{INSTALL} && systemctl stop edgesight")
    shutil.copytree(FROZEN / "state", box.path(places.STATE), dirs_exist_ok=True)
    box.run(f"chown -R edgesight: {places.STATE}")
    configure(
        box,
        SHED.replace("[mqtt]", "[mqtt]\nedit = true") + CAMERA.format("yard").replace("pictures", "door.jpg"),
    )
    box.run("systemctl start edgesight")
    patch = {"config": {"cameras": {"yard": {"fps": 2}}}}
    box.run(
        f"mosquitto_pub -u shed -P correct-horse -r -t edgesight/shed/config/set -m '{json.dumps(patch)}'"
    )
    wait_for(lambda: "fps = 2" in box.path(places.CONFIG).read_text(), TIMEOUT)
    wait_answer("open")
    before = facts()
    assert (before[0]["left_to_right"], len(before[1])) == (1, 1)
    box.run("edgesight backup -o /root/shed.zip")
    assert box.run("stat -c '%a %U' /root/shed.zip") == "600 root"

    box.run(f"{INSTALL} --purge && systemctl stop mosquitto")
    box.run("rm -f /var/lib/mosquitto/* && systemctl start mosquitto")
    box.run(f"{INSTALL} && edgesight restore /root/shed.zip --force")
    assert facts() == before
    wait_answer("closed")
    wait_answer("open")
    assert box.run(f"find {places.STATE} {places.CONFIG.parent} ! -user edgesight") == ""
