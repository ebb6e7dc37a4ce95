"""Builds libfedavg with meson, and puts it inside the Python package."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildLibrary(build_ext):  # type: ignore[misc]
    def build_extension(self, extension: Extension) -> None:
        target = Path(self.get_ext_fullpath(extension.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as build:
            subprocess.run(["meson", "setup", "-Dtests=disabled", build], check=True)
            subprocess.run(["meson", "compile", "-C", build, "fedavg:shared_library"], check=True)
            shutil.copy(Path(build, "src/library/libfedavg.so"), target)

    def get_ext_filename(self, name: str) -> str:
        return name.replace(".", "/") + ".so"


setup(
    ext_modules=[Extension("fedavg.libfedavg", [])],
    cmdclass={"build_ext": BuildLibrary},
    options={"build": {"build_base": "build-python"}},
)
