"""A Debian system that boots real systemd in systemd-nspawn, with a broker of its own and no network."""

import json
import re
import shlex
import subprocess

from tests.boards import kit
from tests.boards.roots import bootable_root
from tests.support.system import tool, wait_for

PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin"
INSTALL = "EDGESIGHT_MIRROR=/root/kit/mirror /root/kit/clone/scripts/install --wheels /root/kit/wheels"
TIMEOUT = 180
# Trusts the board's own certificate and no other, so an answer shows that the page is served with it.
GET = """
import base64, http.client, ssl, sys
path, password = sys.argv[1:]
context = ssl.create_default_context(cafile="/var/lib/edgesight/page-certificate.pem")
page = http.client.HTTPSConnection("localhost", 8080, context=context, timeout=60)
login = base64.b64encode(f":{password}".encode()).decode()
page.request("GET", path, headers={"Authorization": f"Basic {login}"})
print(page.getresponse().status)
"""


def printed_password(output):
    """From what a fresh install printed, which must give the address too."""
    assert re.search(r"Address: +https://[\w.-]+:8080\s", output), output
    return re.search(r"Password: +(\S+)", output)[1]


class Container:
    """`network` is the path of a network namespace to join."""

    def __init__(self, root, suite, network=None):
        self.root = root
        self._network = f"--network-namespace-path={network}" if network else "--private-network"
        self.kit = root / "root/kit"
        subprocess.run(["cp", "-a", "--reflink=auto", bootable_root(suite), root], check=True)
        self.path("/etc/hosts").write_text("127.0.0.1 localhost\n")
        kit.pack(self.kit)

    def __enter__(self):
        self._boot()
        self.run("apt-get -qq update")
        kit.download_wheels(self.kit, self.run("/root/kit/clone/scripts/install --describe"))
        return self

    def __exit__(self, *_):
        print(self.journal())
        self._power_off()

    def reboot(self):
        self._power_off()
        self._boot()

    def _boot(self):
        isolation = ["--register=no", "--keep-unit", self._network, "--link-journal=no"]
        boot = [tool("systemd-nspawn"), "--quiet", "--console=passive", *isolation, "--boot", "-D", self.root]
        self._nspawn = subprocess.Popen([*boot, "--", "--show-status=no"], stdin=subprocess.DEVNULL)
        self._init = wait_for(self._find_init, TIMEOUT)
        wait_for(lambda: self.attempt("systemctl is-active multi-user.target").returncode == 0, TIMEOUT)

    def _power_off(self):
        self._nspawn.terminate()  # which it takes as an orderly power-off
        self._nspawn.wait(TIMEOUT)

    def attempt(self, script):
        enter = ["nsenter", f"--target={self._init}", "--all", "env", "-i", PATH, "sh", "-c", script]
        return subprocess.run(enter, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def run(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}\n{self.journal()}"
        return done.stdout.strip()

    def path(self, inside):
        return self.root / str(inside).lstrip("/")

    def unit(self, name):
        """A property of edgesight.service."""
        return self.run(f"systemctl show edgesight --value --property={name}")

    def journal(self):
        return self.attempt("journalctl --unit=edgesight --output=short-monotonic --lines=100").stdout

    def page_status(self, password, path="/"):
        """The HTTP status that the page gives by TLS."""
        return int(self.run(shlex.join(["python3", "-c", GET, path, password])))

    def open_ports(self):
        """Each TCP port that is listened on, at any address but 127.0.0.1 and ::1."""
        rows = [line.split() for line in self.run("cat /proc/net/tcp*").splitlines()]
        listening = [row[1].split(":") for row in rows if row[3] == "0A"]
        loopback = ("0100007F", "00000000000000000000000001000000")
        return {int(port, 16) for address, port in listening if address not in loopback}

    def message(self, topic):
        """The retained message, or else the next one."""
        login = "-u shed -P correct-horse"
        return self.run(f"mosquitto_sub {login} -t 'edgesight/shed/{topic}' -C 1 -W {TIMEOUT}")

    def result(self, camera):
        return json.loads(self.message(f"{camera}/result"))

    def _find_init(self):
        assert self._nspawn.poll() is None, "systemd-nspawn failed"
        command = ["pgrep", "--exact", f"--parent={self._nspawn.pid}", "systemd"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
