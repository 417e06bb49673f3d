"""The Java library, in sdk/java."""

import functools
import os
import subprocess

from cluster import ROOT
from sdk.library import Library

HOME = ROOT / "sdk/java"
GSON = os.environ.get("GSON_JAR", "/usr/share/java/gson.jar")
# A short-lived JVM gains nothing from the optimising compiler or a parallel collector.
QUICK = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]


@functools.cache
def library_path():
    return subprocess.check_output([HOME / "build"], text=True).strip()


@functools.cache
def java():
    """Compiles the driver and the tests, and gives the command that runs one of their classes."""
    classes = ROOT / "target/java/tests"
    path = f"{library_path()}:{GSON}"
    javac = ["javac", *(f"-J{flag}" for flag in QUICK), "-cp", path, "-d", classes]
    subprocess.run([*javac, *HOME.glob("tests/*.java")], check=True)
    return ["java", *QUICK, "-cp", f"{path}:{classes}"]


LIBRARIES = [Library("java", lambda: [*java(), "Driver"])]
