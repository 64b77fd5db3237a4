"""Running programs in a Debian root for another CPU, under QEMU's user-mode emulation."""

import compileall
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from tests.support.system import tool

# Debian's name for an architecture: QEMU's name, ELF's class (1 is 32-bit) and ELF's machine number.
ARCHITECTURES = {
    "arm64": ("aarch64", 2, 183),
    "armhf": ("arm", 1, 40),
    "armel": ("arm", 1, 40),
    "riscv64": ("riscv64", 2, 243),
}
# XNNPACK reads these, and QEMU would show it this machine's.
CPU_LISTS = {
    f"sys/devices/system/cpu/{name}": "0\n" for name in ["possible", "present", "online", "kernel_max"]
}
CPUINFO = (
    "processor\t: 0\nFeatures\t: {}\nCPU implementer\t: 0x41\n"
    "CPU architecture: {}\nCPU variant\t: 0x0\nCPU part\t: {}\nCPU revision\t: 4\n\n"
)
ARMV7 = "half thumb fastmult vfp edsp vfpv3 tls vfpd32"
VFPV4 = f"{ARMV7} neon vfpv4 idiva idivt lpae"
ARM_CPUS = {  # QEMU's name for it, and its features, architecture and part
    "cortex-a53": ("cortex-a53", "fp asimd evtstrm crc32 cpuid", 8, "0xd03"),
    "cortex-a72": ("cortex-a72", "fp asimd evtstrm crc32 cpuid", 8, "0xd08"),
    "cortex-a7": ("cortex-a7", VFPV4, 7, "0xc07"),
    "cortex-a9": ("cortex-a9", f"{ARMV7} neon", 7, "0xc09"),
    "cortex-a9 without neon": ("cortex-a9,neon=off", ARMV7, 7, "0xc09"),
    # A Pi 3, 4 and 5 with a 32-bit system. QEMU has only one 32-bit ARMv8.
    "cortex-a53 in 32 bits": ("max", f"{VFPV4} crc32", 8, "0xd03"),
    "cortex-a72 in 32 bits": ("max", f"{VFPV4} crc32", 8, "0xd08"),
    "cortex-a76 in 32 bits": ("max", f"{VFPV4} crc32 asimddp", 8, "0xd0b"),
}
# All of this is private to the new namespaces, the binfmt_misc rule included (since Linux 6.7).
ENTER = """
root=$1 kit=$2 rule=$3; shift 3
mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
printf %s "$rule" > /proc/sys/fs/binfmt_misc/register
mount --rbind /dev "$root/dev"
mount -t proc none "$root/proc"
if [ -e "$root/cpuinfo" ]; then mount --bind "$root/cpuinfo" "$root/proc/cpuinfo"; fi
mount --bind "$kit" "$root/kit"
exec chroot "$root" "$@"
"""


@dataclass
class EmulatedBoard:
    root: Path
    architecture: str
    cpu: str
    kit: Path  # appears as /kit

    def __post_init__(self):
        """Do the little that the packages' own scripts would have done."""
        for folder in ["dev", "proc", "tmp", "kit"]:
            (self.root / folder).mkdir(exist_ok=True)
        for folder in ["bin", "lib", "sbin"]:  # Debian 13 has them under /usr alone
            if not (self.root / folder).exists():
                (self.root / folder).symlink_to(f"usr/{folder}")
        files = {"etc/passwd": "root:x:0:0::/kit:/bin/sh\n"}
        if self.cpu in ARM_CPUS:
            files |= CPU_LISTS | {"cpuinfo": CPUINFO.format(*ARM_CPUS[self.cpu][1:])}
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)
        for provider in ["openblas-pthread", "blas", "lapack"]:
            for path in self.root.glob(f"usr/lib/*/{provider}/*.so.?"):
                if not (link := path.parent.with_name(path.name)).exists():
                    link.symlink_to(f"{provider}/{path.name}")
        for library in self.root.glob(f"usr/lib/python{sysconfig.get_python_version()}"):
            compileall.compile_dir(library, quiet=2)

    def run(self, *command):
        """Its standard output. Standard error goes to the test's own."""
        namespaces = ["unshare", "--map-root-user", "--mount", "--pid", "--kill-child"]
        enter = ["sh", "-euc", ENTER, "enter", self.root, self.kit, self._binfmt_rule()]
        env = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": "/kit",
            "PIP_COMPILE": "0",  # it would take minutes
            "QEMU_CPU": ARM_CPUS[self.cpu][0] if self.cpu in ARM_CPUS else self.cpu,
            "EDGESIGHT_MIRROR": "/kit/mirror",
        }
        return subprocess.check_output([*namespaces, *enter, *command], env=env, text=True)

    def _binfmt_rule(self):
        qemu, elf_class, machine = ARCHITECTURES[self.architecture]
        magic = b"\x7fELF" + bytes([elf_class]) + bytes(13) + machine.to_bytes(2, "little")
        mask = b"\xff" * 5 + bytes(13) + b"\xff" * 2
        magic, mask = ("".join(f"\\x{byte:02x}" for byte in part) for part in (magic, mask))
        return f":{qemu}:M::{magic}:{mask}:{tool(f'qemu-{qemu}-static')}:F"
