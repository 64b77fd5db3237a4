"""Each fault is a generator: up to its `yield` it strikes, and after that it mends what a person would."""

import json
import random
import signal
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psutil

from tests.soak.page import random_edits
from tests.soak.rig import CAMERAS, RECOVERY_TIMEOUT, RELAYED
from tests.support.daemon import BASE
from tests.support.relay import Cut
from tests.support.system import wait_for
from tests.support.throttle import throttled

HOUR, YEAR = 3600, 365 * 86_400


class Fault(NamedTuple):
    name: str
    strike: object
    needs: frozenset  # faults that need the same thing never overlap
    turn: int  # within a round


FAULTS = []
FIRST, ANY_TIME, LAST = range(3)


def fault(*needs, turn=ANY_TIME):
    def register(function):
        name = function.__name__.replace("_", " ")
        FAULTS.append(Fault(name, contextmanager(function), frozenset(needs), turn))

    return register


@fault("disk", turn=FIRST)
def fill_the_disk(rig, dice):
    for edits in [random_edits(CAMERAS, dice) for _ in range(3)]:
        rig.disk.fill()  # the state file fails only while its log is still growing: after that it is reused
        with rig.page.saving(edits) as outcomes:
            while not outcomes:
                rig.disk.fill()  # each pruned picture makes room
                time.sleep(0.02)
        if outcomes == ["disk full"]:
            break
    yield
    rig.disk.free()


@fault(turn=FIRST)
def step_the_clock(rig, dice):
    offset = dice.choice((-30 * YEAR, -24 * HOUR, -HOUR, HOUR, 24 * HOUR, 20 * YEAR))
    rig.clock.set_offset(offset)
    wait_for(lambda: abs(rig.logger.messages[-1].json["time"] - time.time() - offset) < 60, RECOVERY_TIMEOUT)
    yield


@fault("camera", turn=FIRST)
def damage_packets(rig, dice):
    relay = rig.relays[dice.choice(RELAYED)]
    earlier, relay.damaging = relay.damaged, True
    wait_for(lambda: relay.damaged > earlier, RECOVERY_TIMEOUT)
    yield
    relay.damaging = False


@fault("broker", "daemon", turn=FIRST)
def flap_a_switch(rig, dice):
    camera = dice.choice(CAMERAS)
    for word in ("OFF", "ON") * 5:
        rig.switch(camera, word)
        time.sleep(dice.choice((0, 0.05, 0.3)))
    # Like any command, one is lost if it finds the daemon away from the broker.
    wait_for(
        lambda: rig.switch(camera, "ON") or rig.next_stats()["cameras"][camera]["enabled"], RECOVERY_TIMEOUT
    )
    yield


@fault("workers")
def kill_the_workers(rig, dice):
    _signal_workers(rig, signal.SIGKILL)
    yield


@fault("workers")
def freeze_the_workers(rig, dice):
    _signal_workers(rig, signal.SIGSTOP)
    yield


@fault("broker")
def kill_the_broker(rig, dice):
    rig.broker.freeze()
    time.sleep(1)  # for the logger to read what was acknowledged: past that point, a loss is the broker's
    rig.broker.kill()
    yield
    rig.broker.start()
    rig.logger.wait_subscribed()


@fault("broker")
def freeze_the_broker(rig, dice):
    rig.broker.freeze()
    yield
    rig.broker.thaw()


@fault("broker", "link")
def make_the_link_flaky(rig, dice):
    chance = random.Random(dice.random())

    def pass_or_cut(_packet, _link):
        if chance.random() < 0.02:
            raise Cut
        return True

    earlier, usual = rig.link.connections, rig.link.upward
    rig.link.upward = rig.link.downward = pass_or_cut
    yield
    wait_for(lambda: rig.link.connections > earlier or not _is_running(rig), RECOVERY_TIMEOUT)
    rig.link.upward = rig.link.downward = usual


@fault("broker")
def limit_the_size_of_messages(rig, dice):
    usual = rig.broker.config_path.read_text()
    _restart_broker(rig, f"{usual}{dice.choice(('message_size_limit', 'max_packet_size'))} 4096\n")
    yield
    _restart_broker(rig, usual)


@fault("daemon", "edits")  # a save would hold the round up for minutes
def starve_the_daemon(rig, dice):
    with throttled(rig.daemon.process.pid, dice.uniform(0.02, 0.05)):
        yield


@fault("workers", "config", "daemon")
def overwrite_a_model(rig, dice):
    path = rig.tables["models"]["shapes"]["path"]
    sound = path.read_bytes()
    path.write_bytes(dice.randbytes(len(sound)))
    _signal_workers(rig, signal.SIGKILL)
    yield
    path.write_bytes(sound)


@fault("camera")
def kill_a_camera(rig, dice):
    camera = rig.cameras[dice.choice(CAMERAS)]
    camera.stop()
    yield
    camera.start()


@fault("camera")
def freeze_a_camera(rig, dice):
    camera = rig.cameras[dice.choice(CAMERAS)]
    camera.freeze()
    yield
    camera.thaw()


@fault("camera", "daemon", "broker", "workers", "config", turn=FIRST)
def stall_a_camera_with_rare_key_frames(rig, dice):
    with _playing(rig, "rare keys") as (name, camera):
        wait_for(lambda: rig.next_stats()["cameras"][name]["online"], RECOVERY_TIMEOUT)
        camera.freeze()
        time.sleep(1.5)
        camera.thaw()
        before = [rig.next_stats() for _ in range(4)][-1]["cameras"][name]["frames"]
        wait_for(lambda: rig.next_stats()["cameras"][name]["frames"] > before + 5, 20)  # before the next key
        yield


@fault("camera", "daemon", "broker", "workers", "config", turn=FIRST)
def cover_a_camera(rig, dice):
    with _playing(rig, "covered") as (name, _):
        wait_for(lambda: "covered" in rig.next_stats()["cameras"][name].get("problem", ""), RECOVERY_TIMEOUT)
        yield


@fault("config", "edits")
def reload_a_camera(rig, dice):
    with rig.editing_the_file() as tables:
        tables["cameras"][dice.choice(CAMERAS)]["zones"]["left"]["polygon"][1][0] = dice.uniform(0.3, 0.45)
    yield


@fault("config", "edits", "broker", "disk", "daemon", turn=FIRST)
def flip_a_camera_by_mqtt(rig, dice):
    """Its masks, along the lower edge, stay there."""
    name = dice.choice(CAMERAS)
    flip = "none" if rig.daemon.tables["cameras"][name].get("flip") == "horizontal" else "horizontal"
    rig.logger.publish(f"{BASE}/config/set", json.dumps({"config": {"cameras": {name: {"flip": flip}}}}))
    rig.page.forget(name)
    wait_for(lambda: rig.daemon.tables["cameras"][name].get("flip") == flip, RECOVERY_TIMEOUT)
    yield


@fault("config", "edits")
def reload_a_model(rig, dice):
    with rig.editing_the_file() as tables:
        model = dice.choice(list(tables["models"].values()))
        model |= {"threshold": dice.uniform(0.45, 0.55), "deadline": dice.uniform(3, 4)}
    yield


@fault("config", "edits")
def reload_the_broker_keys(rig, dice):
    with rig.editing_the_file() as tables:
        tables["mqtt"]["keepalive"] = {4: 5, 5: 4}[tables["mqtt"]["keepalive"]]
    yield


@fault("config", "daemon", "edits")
def reload_a_bad_config(rig, dice):
    tables = rig.daemon.tables
    rig.daemon.reload(cameras={"street": {"sauce": "none"}})
    yield
    rig.daemon.reload(**tables)


@fault("edits")
def edit_on_the_page(rig, dice):
    rig.page.save(random_edits(CAMERAS, dice))
    yield


@fault(turn=FIRST)
def watch_the_page(rig, dice):
    with rig.page.watching(dice.choice(CAMERAS)):
        yield


# What a full disk couldn't take dies with the daemon, so these two wait for a disk that works.
@fault("daemon", "disk", turn=LAST)
def kill_the_daemon(rig, dice):
    with _leaving_no_process(rig), rig.page.saving(random_edits(CAMERAS, dice)):
        time.sleep(dice.uniform(0, 0.3))  # before, during or after the save
        rig.daemon.kill()
    yield
    _start_again(rig, dice)


@fault("daemon", "disk", turn=LAST)
def stop_the_daemon(rig, dice):
    stop(rig)
    yield
    _start_again(rig, dice)


ENDS_A_LIFE = [each for each in FAULTS if each.turn == LAST]


def stop(rig):
    with _leaving_no_process(rig):
        began = time.monotonic()
        rig.daemon.process.terminate()
        assert (code := rig.daemon.wait(RECOVERY_TIMEOUT)) == 0, f"SIGTERM gave exit code {code}"
        rig.stop_seconds.append(time.monotonic() - began)


def _start_again(rig, dice):
    """It saves at once, since what a first save loads would later look like a leak."""
    rig.daemon.start()
    wait_for(rig.page.is_up, RECOVERY_TIMEOUT)
    assert rig.page.lost_edits() == [], f"after a restart, {rig.page.lost_edits()}"
    rig.page.save(random_edits(CAMERAS, dice))


@contextmanager
def _leaving_no_process(rig):
    workers = rig.daemon.children()
    yield
    wait_for(lambda: not any(map(_is_alive, workers)), RECOVERY_TIMEOUT)


@contextmanager
def _playing(rig, clip):
    """The last camera comes back with another clip, and then with its own."""
    camera, usual = rig.cameras[name := CAMERAS[-1]], rig.cameras[CAMERAS[-1]].clip

    def restart(path):
        camera.stop()
        wait_for(lambda: not rig.next_stats()["cameras"][name]["online"], RECOVERY_TIMEOUT)
        camera.clip = path
        camera.start()

    restart(rig.odd_clips[clip])
    yield name, camera
    restart(usual)


def _is_running(rig):
    return rig.daemon.process.poll() is None


def _restart_broker(rig, settings):
    rig.broker.stop()
    rig.broker.config_path.write_text(settings)
    rig.broker.start()
    rig.logger.wait_subscribed()


def _is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _signal_workers(rig, number):
    for worker in rig.daemon.children():
        with suppress(psutil.NoSuchProcess):
            worker.send_signal(number)
