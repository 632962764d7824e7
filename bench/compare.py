"""Runs ours and a peer in turn, and prints the median ratio of each pair with its quartiles.

    compare.py FOLDER sim0|rxe0 [PART OF A ROW'S NAME]
"""

import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import probes

FOLDER: str = sys.argv[1]
TRANSPORTS: list[str] = ["rc", "uc", "ud", "srq"]
MEBIBYTE_IN_MEGABITS: float = 8 * 1.048576


@dataclass
class Row:
    name: str
    peer_name: str
    ours: Callable[[], float]
    peer: Callable[[], float]
    pairs: int = 61


def ours(transport: str, flags: str) -> str:
    return f"{FOLDER}/ibv_{transport}_pingpong {flags}"


def original(transport: str, flags: str) -> str:
    diverted = Path(f"/usr/bin/ibv_{transport}_pingpong.distrib")
    return f"{diverted if diverted.exists() else diverted.with_suffix('')} {flags}"


def against_original(name: str, probe: Callable[[str], float], transport: str, flags: str, pairs: int = 61) -> Row:
    return Row(name, "the original", partial(probe, ours(transport, flags)), partial(probe, original(transport, flags)), pairs)


def tool(flags: str, field: str) -> float:
    return probes.measured(f"{FOLDER}/ibv_pingpong rc", f"{FOLDER}/ibv_pingpong rc {flags}", field)


def ucx(flags: str, column: int, scale: float) -> float:
    return scale * probes.last_row(f"env -u LD_PRELOAD UCX_TLS=sm,self ucx_perftest -f {flags}", column)


def perftest(command: str, column: int, scale: float) -> float:
    return scale * probes.last_row(f"{command} -d rxe0 -x 1 -m 4096 -F", column)


def sim0_rows() -> Iterator[Row]:
    small, count = "-s 64 -n 100000", "-n 100000"
    for transport in TRANSPORTS[:3]:
        yield against_original(f"{transport}, 64 B (us)", probes.round_trip, transport, small)
    for transport in TRANSPORTS:
        yield against_original(f"{transport}, default size (us)", probes.round_trip, transport, count)
    yield against_original("srq, 255 QPs, 64 B (us)", probes.round_trip, "srq", "-q 255 -s 64 -n 200000")

    def tail(server: str) -> float:
        return probes.measured(server, f"{FOLDER}/ibv_pingpong rc {small}", "p999")

    yield against_original("p99.9 seen by one client (us)", tail, "rc", small)
    for transport in TRANSPORTS:
        yield against_original(f"{transport}, instructions per exchange", probes.instructions, transport, "-s 64", 3)

    small_rc, large_rc = (partial(probes.round_trip, ours("rc", flags)) for flags in [small, count])
    yield Row("rc, 64 B (us)", "bare exchange", small_rc, probes.bare_round_trip)
    yield Row("rc, 64 B (us)", "UCX tag_lat", small_rc, partial(ucx, f"-t tag_lat {small}", 3, 2), 21)
    yield Row("rc, 4 KiB (us)", "UCX tag_lat", large_rc, partial(ucx, f"-t tag_lat -s 4096 {count}", 3, 2), 21)
    stream = partial(tool, "-s 1M -n 2000 --window 16", "mbit_per_s")
    yield Row("rc, 1 MiB (Mbit/s)", "UCX tag_bw", stream, partial(ucx, "-t tag_bw -s 1048576 -n 2000 -w 100", 5, MEBIBYTE_IN_MEGABITS), 21)

    yield against_original("start-up until listening (ms)", probes.start_up, "rc", "")
    yield against_original("peak memory (KiB)", probes.peak_memory, "rc", count, 11)
    many, few = (partial(probes.peak_memory, ours("rc", f"-n {exchanges}")) for exchanges in [1000000, 100000])
    yield Row("peak memory at 10 times the count (KiB)", "our own", many, few, 5)
    many, few = (partial(probes.round_trip, ours("srq", f"-s 64 -n 200000 -q {qps}")) for qps in [250, 25])
    yield Row("srq, 250 QPs against 25 (us)", "our own", many, few)


def rxe_rows() -> Iterator[Row]:
    for transport in TRANSPORTS:
        yield against_original(f"{transport}, default size (us)", probes.round_trip, transport, "-g 1", 11)
    for op in ["send", "write", "read"]:
        # perftest prints half of a round trip, except for a read.
        latency = partial(perftest, f"ib_{op}_lat -s 64 -n 1000", 4, 1 if op == "read" else 2)
        yield Row(f"{op}, 64 B, median (us)", f"ib_{op}_lat", partial(tool, f"--op {op} -m 4096 -s 64", "p50"), latency, 7)
        bandwidth = partial(perftest, f"ib_{op}_bw -s 65536 -n 1000 -t 32", 3, MEBIBYTE_IN_MEGABITS)
        stream = partial(tool, f"--op {op} -m 4096 -s 64k --window 32", "mbit_per_s")
        yield Row(f"{op}, 64 KiB (Mbit/s)", f"ib_{op}_bw", stream, bandwidth, 7)


def show(row: Row) -> None:
    # Taking turns at going first keeps a drift from favouring either.
    pairs = [(row.ours(), row.peer()) if turn % 2 else (row.peer(), row.ours())[::-1] for turn in range(row.pairs)]
    low, median, high = statistics.quantiles([mine / theirs for mine, theirs in pairs], method="inclusive")
    mine, theirs = (f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in map(statistics.median, zip(*pairs)))
    print(f"| {row.name} | {row.peer_name} | {mine} | {theirs} | {median:.2f} | {low:.2f} to {high:.2f} |", flush=True)


def main() -> None:
    if len(probes.CORES) < 2:
        sys.exit("the benchmark needs two cores")
    print(f"\n| On {sys.argv[2]} | Peer | Ours | Peer's | Ratio | Quartiles |\n|---|---|---|---|---|---|", flush=True)
    for row in sim0_rows() if sys.argv[2] == "sim0" else rxe_rows():
        if " ".join(sys.argv[3:]) in f"{row.name} {row.peer_name}":
            show(row)


main()
