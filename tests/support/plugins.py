"""Shared libraries that the tests compile."""

import subprocess
from pathlib import Path

from tests.support.system import tool


def compile_c(source, target, *flags):
    subprocess.run([tool("gcc"), "-shared", "-fPIC", "-O1", "-o", target, source, *flags], check=True)
    return target


def build_plugin(folder):
    """A delegate plugin that misbehaves to order. plugin.c lists its options."""
    return compile_c(Path(__file__).with_name("plugin.c"), folder / "libtest_delegate.so")
