"""Every dependency, the extras included, has a wheel wherever the manual says that no compiler is needed."""

import os
import subprocess
import tomllib

from rehearsals.report import Report
from rehearsals.stage import PROGRAMS, Stage
from tests.support.processes import CHECKOUT

_EXTRAS = ("otel", "parquet", "s3", "scrapy", "warc")
_PLATFORMS = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28", "aarch64-apple-darwin", "x86_64-apple-darwin")
_ONLY_ON = {"3.14": _PLATFORMS[:1]}  # elsewhere chardetng-py has to be compiled


def rehearse(_: Stage, report: Report) -> None:
    project = CHECKOUT / "pyproject.toml"
    classifiers = tomllib.loads(project.read_text())["project"]["classifiers"]
    command = [str(PROGRAMS / "uv"), "pip", "compile", "--quiet", str(project), "--only-binary=:all:"]
    command += [f"--extra={extra}" for extra in _EXTRAS]
    for version in (line.split()[-1] for line in classifiers if "Python :: 3." in line):
        for platform in _ONLY_ON.get(version, _PLATFORMS):
            target = [f"--python-version={version}", f"--python-platform={platform}"]
            environment = os.environ | {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
            solved = subprocess.run([*command, *target], env=environment, stdout=subprocess.DEVNULL)
            report.check(f"Python {version} on {platform}", solved.returncode == 0)
