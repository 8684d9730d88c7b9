"""Compares the planner's idle time with pipeoffload's, in the same placement and memory.

The cases are the 8-rank profiles in Table 5 of "Zero Bubble Pipeline Parallelism", in microseconds.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
from typing import Any

RANKS = 8
# Microbatches, a rank's F, B and W, the latency, and what a rank holds after F and after B.
PROFILES = [
    (24, 18522, 18086, 9337, 601, 201216, 73728),
    (32, 18513, 18086, 9331, 626, 201216, 73728),
    (64, 18546, 18097, 9321, 762, 201216, 73728),
    (24, 29718, 29444, 19927, 527, 303104, 131072),
    (32, 29802, 29428, 19530, 577, 303104, 131072),
    (64, 29935, 29621, 19388, 535, 303104, 131072),
]
OFFLOAD_TIMES = (0.25, 0.5, 1.0)  # in F+B+W
LIMITS = (0.25, 0.5, 0.75, 1.0)  # in 1F1B's memory


def run(program: str, *arguments: object) -> dict[str, Any]:
    command = [program, *map(str, arguments), "--json", "--no-ops"]
    result: dict[str, Any] = json.loads(subprocess.check_output(command))
    return result


def size_and_costs(profile: tuple[int, ...], chunks: int) -> list[str]:
    microbatches, f, b, w, latency, x, y = profile
    return (
        f"--ranks {RANKS} --microbatches {microbatches} --chunks {chunks} --latency {latency} "
        f"--time {f / chunks},{b / chunks},{w / chunks} --memory {x / chunks},{y / chunks}"
    ).split()


def flags_of(profile: tuple[int, ...], chunks: int, offload: float, limit: float) -> list[str]:
    _, f, b, w, _, x, _ = profile
    memory = f"--offload-time {offload * (f + b + w) / chunks} --memory-limit {limit * RANKS * x}"
    return size_and_costs(profile, chunks) + memory.split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="such as build/bin/stagecraft")
    parser.add_argument("--iterations", type=int, default=2_000_000)
    arguments = parser.parse_args()

    ratios = []
    saved = {"start": 0.0, "search": 0.0, "milp": 0.0}
    print("chunks, offload time, limit: the plan's idle time over pipeoffload's, by profile")
    for setting in itertools.product((1, 2), OFFLOAD_TIMES, LIMITS):
        for profile in PROFILES:
            flags = flags_of(profile, *setting)
            named = run(arguments.program, "schedule", "pipeoffload", *flags)
            effort = ["--placement", "loop", "--iterations", arguments.iterations]
            ours = run(arguments.program, "plan", *flags, *effort)
            idle = named["makespan"] - named["work"]
            ratios.append((ours["makespan"] - ours["work"]) / idle)
            saved["start"] += (named["makespan"] - ours["start"]["value"]) / idle
            saved["search"] += ours["search"]["gain"] / idle
            saved["milp"] += ours["milp"]["gain"] / idle
        latest = ratios[-len(PROFILES) :]
        figures = " ".join(f"{ratio:.2f}" for ratio in latest)
        print(f"{setting}: {figures}; mean {statistics.mean(latest):.2f}", flush=True)
    print(f"halved in {sum(ratio <= 0.5 for ratio in ratios)} of {len(ratios)}; mean saving:")
    print(", ".join(f"{part} {total / len(ratios):.3f}" for part, total in saved.items()))
    sys.exit(1 if max(ratios) > 1 else 0)


if __name__ == "__main__":
    main()
