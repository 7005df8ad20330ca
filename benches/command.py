"""Runs the commands that are measured, and reads their reports."""

import json
import subprocess
from dataclasses import dataclass
from typing import Any


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def report_of(*command: str) -> Any:
    """The JSON on the last line that it prints."""
    return json.loads(output_of(*command).rstrip().rpartition("\n")[2])


@dataclass
class Sitting:
    """What all measurements of one run of `compare.py` share."""

    kernweave: str
    times_peers: bool
    is_smoke: bool
    device: str

    def command(self, *arguments: str) -> list[str]:
        return [self.kernweave, *arguments, "--device", self.device]

    def report(self, *arguments: str) -> Any:
        return report_of(*self.command(*arguments, "--json"))
