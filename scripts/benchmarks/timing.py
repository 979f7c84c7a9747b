"""Runs commands in turn, so that their ratio holds on a noisy machine."""

import shlex
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """A figure cannot be measured, or would be wrong."""


@dataclass(frozen=True)
class Job:
    command: Command
    proof: str = ""
    """Text in the output that shows that the work was done."""
    statuses: tuple[int, ...] = (0,)

    def output(self) -> str:
        done = self._run([], subprocess.PIPE)
        if self.proof not in done.stdout:
            raise BenchmarkError(f"{self} did not print `{self.proof}`")
        return done.stdout

    def cost(self) -> "Cost":
        # A direct child would start with this script's peak memory, so GNU time stands between.
        start = time.perf_counter()
        done = self._run(["/usr/bin/time", "--format", "\n%M"], subprocess.DEVNULL)
        return Cost(time.perf_counter() - start, int(done.stderr.split()[-1]) / 1024)

    def _run(self, prefix: Command, stdout: int) -> subprocess.CompletedProcess[str]:
        command = [*prefix, *self.command]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE, text=True)
        if done.returncode not in self.statuses:
            raise BenchmarkError(f"{self} exited with {done.returncode}\n{done.stderr[-2000:]}")
        return done

    def __str__(self) -> str:
        return f"`{shlex.join(map(str, self.command))}`"


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_mib: float

    def __str__(self) -> str:
        duration = f"{self.seconds:.2f} s" if self.seconds >= 1 else f"{self.seconds * 1000:.0f} ms"
        return f"{duration}, {self.peak_mib:.0f} MiB"


@dataclass(frozen=True)
class Race:
    first: Cost
    second: Cost
    ratio: float
    """The median, over the rounds, of the first's time over the second's."""


@dataclass(frozen=True)
class Bench:
    binary: Path
    rounds: int

    def callframe(self, command: str, *arguments: str | Path, proof: str = "") -> Job:
        """Findings in an input are no failure of the benchmark."""
        return Job([self.binary, command, *arguments], proof, statuses=(0, 1))

    def race(self, first: Job, second: Job) -> Race:
        # This round warms the caches, and proves that both do the work.
        first.output()
        second.output()
        pairs = [(first.cost(), second.cost()) for _ in range(self.rounds)]
        ratio = median(one.seconds / other.seconds for one, other in pairs)
        return Race(_typical([pair[0] for pair in pairs]), _typical([pair[1] for pair in pairs]), ratio)


def _typical(costs: list[Cost]) -> Cost:
    return Cost(median(cost.seconds for cost in costs), max(cost.peak_mib for cost in costs))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*titles: str) -> None:
    print_row(*titles)
    print_row(*["---"] * len(titles))
