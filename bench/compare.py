"""Runs ours and a peer in turn, and prints the pair with the median ratio, and the ratios' quartiles.

    compare.py FOLDER sim0|rxe0 [PATTERN OF ROWS' NAMES]
"""

import itertools
import re
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import probes

FOLDER: str = sys.argv[1]
TRANSPORTS: list[str] = ["rc", "uc", "ud", "srq"]
SIZES: dict[str, int] = {"4 KiB": 4096, "64 KiB": 65536, "1 MiB": 1048576}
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
    device = "-d rxe0 -x 1" if sys.argv[2] == "rxe0" else "-d sim0"
    return scale * probes.last_row(f"{command} {device} -m 4096 -F", column)


def latency_row(op: str, count: int, pairs: int) -> Row:
    """Medians of whole round trips. perftest prints half of one, except where it fetches."""
    flags, command, scale = {
        "send": ("-s 64", "ib_send_lat -s 64", 2),
        "write": ("-s 64 --op write --watch", "ib_write_lat -s 64", 2),
        "read": ("-s 64 --op read", "ib_read_lat -s 64", 1),
        "atomic": ("--op fetch-add", "ib_atomic_lat", 1),
    }[op]
    mine, theirs = partial(tool, f"{flags} -m 4096 -n {count}", "p50"), partial(perftest, f"{command} -n {count}", 4, scale)
    return Row(f"{op} latency (us)", command.split()[0], mine, theirs, pairs)


def bandwidth_row(op: str, size: str, window: int, count: int, pairs: int, both_ways: bool = False) -> Row:
    flags = f"--op {op} -m 4096 -s {SIZES[size]} --window {window} -n {count}" + " --bidirectional" * both_ways
    command = f"ib_{op}_bw -N -s {SIZES[size]} -t {window} -n {count}" + " -b" * both_ways
    name = f"{op}, {size}{', both ways' * both_ways} (Mbit/s)"
    return Row(name, f"ib_{op}_bw", partial(tool, flags, "mbit_per_s"), partial(perftest, command, 3, MEBIBYTE_IN_MEGABITS), pairs)


def message_rate_row(op: str, qps: int) -> Row:
    """Both have 128 in flight on each QP. perftest gets whichever of its settings did best in a trial."""
    count = 2**21

    def theirs(tuning: str) -> float:
        return perftest(f"ib_{op}_bw -N -s 64 -t 128 -q {qps} -n {count // qps} {tuning}", 4, 1)

    @cache
    def best() -> str:
        lists = [f"-l {length} -Q {length}" + f" --recv_post_list {length}" * (op == "send") for length in [16, 32, 64]]
        return max(["-Q 32", *lists], key=lambda tuning: statistics.median(theirs(tuning) for _ in range(3)))

    def mine() -> float:
        return tool(f"--op {op} -s 64 --window 128 -q {qps} -n {count}", "messages_per_s") / 1e6

    return Row(f"{op}, 64 B, {qps} QP{'s' * (qps > 1)} (M messages/s)", f"ib_{op}_bw", mine, lambda: theirs(best()), 11)


def streamed_instructions_row(op: str) -> Row:
    """Both post lists of 32, with 128 in flight."""
    server = f"{FOLDER}/ibv_pingpong rc"
    theirs = f"ib_{op}_bw -N -s 64 -t 128 -l 32 -Q 32 -d sim0 -m 4096 -F"
    mine = partial(probes.instructions_in_executable, server, f"{server} --op {op} -s 64 --window 128")
    peer = partial(probes.instructions_in_executable, theirs, theirs)
    return Row(f"{op}, 64 B, instructions per message", f"ib_{op}_bw", mine, peer, 3)


def perftest_rows() -> Iterator[Row]:
    for op in ["send", "write", "read", "atomic"]:
        yield latency_row(op, 10000 if op == "write" else 100000, 11)
    for op in ["send", "write", "read"]:
        yield streamed_instructions_row(op)
    for op, qps in itertools.product(["send", "write", "read"], [1, 8]):
        yield message_rate_row(op, qps)
    for op, both_ways in itertools.product(["send", "write"], [False, True]):
        yield bandwidth_row(op, "1 MiB", 16, 2000, 11, both_ways)


def thread_rows() -> Iterator[Row]:
    """On a device whose writes and reads complete at once. The server is idle, so the client has both cores."""

    def rate(flags: str, field: str, scale: float, threads: int) -> float:
        client = f"taskset -c {probes.CORES[0]},{probes.CORES[1]} {probes.in_front_of_device('instant.so')} {FOLDER}/ibv_pingpong rc"
        return scale * probes.measured(f"{FOLDER}/ibv_pingpong rc", f"{client} {flags} --duration 1s --threads {threads}", field)

    for name, flags, field, scale in [
        ("write, 64 B, 2 threads (M messages/s)", "--op write -s 64 --window 128", "messages_per_s", 1e-6),
        ("read with -c, 64 KiB, 2 threads (Mbit/s)", "--op read -s 64k --window 8 -c", "mbit_per_s", 1),
    ]:
        yield Row(name, "our 1 thread", partial(rate, flags, field, scale, 2), partial(rate, flags, field, scale, 1), 11)


def checking_rows() -> Iterator[Row]:
    for work, size in itertools.product(["fill", "verify"], ["4 KiB", "1 MiB"]):
        mine, theirs = (partial(probes.pattern_rate, one, SIZES[size]) for one in [work, "memcpy"])
        yield Row(f"-c: {work}, {size} (Mbit/s)", "memcpy", mine, theirs, 21)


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

    yield from perftest_rows()
    yield from thread_rows()
    yield from checking_rows()

    small_rc, large_rc = (partial(probes.round_trip, ours("rc", flags)) for flags in [small, count])
    yield Row("rc, 64 B (us)", "bare exchange", small_rc, probes.bare_round_trip)
    yield Row("rc, 64 B (us)", "UCX tag_lat", small_rc, partial(ucx, f"-t tag_lat {small}", 3, 2), 21)
    yield Row("rc, 4 KiB (us)", "UCX tag_lat", large_rc, partial(ucx, f"-t tag_lat -s 4096 {count}", 3, 2), 21)
    stream = partial(tool, "-s 1M -n 2000 --window 16", "mbit_per_s")
    yield Row("rc, 1 MiB (Mbit/s)", "UCX tag_bw", stream, partial(ucx, "-t tag_bw -s 1048576 -n 2000 -w 100", 5, MEBIBYTE_IN_MEGABITS), 21)
    writes = partial(tool, "-s 1M -n 2000 --window 16 --op write", "mbit_per_s")
    yield Row("write, 1 MiB (Mbit/s)", "memcpy", writes, partial(probes.pattern_rate, "memcpy", SIZES["1 MiB"]), 21)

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
        yield latency_row(op, 1000, 7)
        yield bandwidth_row(op, "64 KiB", 32, 1000, 7)


def show(row: Row) -> None:
    # Taking turns at going first keeps a drift from favouring either.
    pairs = [(row.ours(), row.peer()) if turn % 2 else (row.peer(), row.ours())[::-1] for turn in range(row.pairs)]
    low, median, high = statistics.quantiles([mine / theirs for mine, theirs in pairs], method="inclusive")
    middle = sorted(pairs, key=lambda pair: pair[0] / pair[1])[len(pairs) // 2]
    mine, theirs = (f"{value:.0f}" if value >= 100 else f"{value:.3g}" for value in middle)
    print(f"| {row.name} | {row.peer_name} | {mine} | {theirs} | {median:.2f} | {low:.2f} to {high:.2f} |", flush=True)


def main() -> None:
    if len(probes.CORES) < 2:
        sys.exit("the benchmark needs two cores")
    print(f"\n| On {sys.argv[2]} | Peer | Ours | Peer's | Ratio | Quartiles |\n|---|---|---|---|---|---|", flush=True)
    for row in sim0_rows() if sys.argv[2] == "sim0" else rxe_rows():
        if re.search(" ".join(sys.argv[3:]), f"{row.name} {row.peer_name}"):
            show(row)


main()
