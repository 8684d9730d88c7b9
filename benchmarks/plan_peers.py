"""Compares the planner's idle time with that of the zero-bubble authors' schedules.

The schedules come from our own generators, and the costs from the 8-rank profiles in Table 5 of
"Zero Bubble Pipeline Parallelism". Each plan gets its peer's placement and peak memory. The search
counts iterations and not seconds, so the figures are the same on any machine.
"""

import argparse
import statistics
import sys

from plan_offload import PROFILES, run, size_and_costs

# Each schedule's placement, and its stages on a rank.
PEERS = {
    "zb-1p": ("linear", 1),
    "zb-2p": ("linear", 1),
    "zb-v": ("v", 2),
    "v-half": ("v", 2),
    "v-min": ("v", 2),
}


def idle_saved(program: str, name: str, profile: tuple[int, ...], iterations: int) -> float:
    """Returns the share of the peer's idle time, by makespan, that the planner removes."""
    placement, chunks = PEERS[name]
    flags = size_and_costs(profile, chunks)
    peer = run(program, "schedule", name, *flags)
    same_terms = ["--placement", placement, "--memory-limit", max(peer["peak_memory"])]
    ours = run(program, "plan", *flags, *same_terms, "--iterations", iterations)
    return float((peer["makespan"] - ours["makespan"]) / (peer["makespan"] - peer["work"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="such as build/bin/stagecraft")
    parser.add_argument("--iterations", type=int, default=2_000_000)
    arguments = parser.parse_args()

    print("schedule: the share of its idle time that the planner saves, by profile")
    least = 0.0
    for name in PEERS:
        saved = [idle_saved(arguments.program, name, p, arguments.iterations) for p in PROFILES]
        figures = " ".join(f"{share:.1%}" for share in saved)
        print(f"{name}: {figures}; mean {statistics.mean(saved):.1%}", flush=True)
        least = min(least, *saved)
    sys.exit(1 if least < 0 else 0)


if __name__ == "__main__":
    main()
