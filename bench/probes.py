"""Ways to run a server and a client, each on its own core, and take one figure from them."""

import itertools
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

CORES: list[int] = sorted(os.sched_getaffinity(0))[:2]
PORTS: Iterator[int] = (20000 + (os.getpid() + count) % 10000 for count in itertools.count())


def start(command: str, core: int) -> subprocess.Popen[str]:
    # A child inherits our core, which spares it a wrapper.
    os.sched_setaffinity(0, [core])
    process = subprocess.Popen(command.split(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    os.sched_setaffinity(0, CORES)
    return process


def is_listening(port: int) -> bool:
    tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    return re.search(rf":{port:04X} \S+ 0A", tables) is not None


@contextmanager
def running(server: str, client: str) -> Iterator[tuple[subprocess.Popen[str], subprocess.Popen[str]]]:
    port = next(PORTS)
    sides = [start(f"{server} -p {port}", CORES[0])]
    try:
        while not is_listening(port) and sides[0].poll() is None:
            time.sleep(0.002)
        sides.append(start(f"{client} -p {port} 127.0.0.1", CORES[1]))
        yield sides[0], sides[1]
    finally:
        for side in sides:
            side.kill()
            side.communicate()


def client_output(server: str, client: str) -> str:
    with running(server, client) as sides:
        outputs = [side.communicate(timeout=300)[0] for side in reversed(sides)]
        if any(side.returncode for side in sides):
            raise RuntimeError(f"{client} failed:\n{''.join(outputs)}")
        return outputs[0]


def round_trip(command: str) -> float:
    """Microseconds, by way of the rate, which is printed with more digits."""
    figures = re.search(r"(\d+) bytes in .* = (\S+) Mbit/sec\n(\d+) iters", client_output(command, command))
    assert figures
    return int(figures[1]) * 8 / float(figures[2]) / int(figures[3])


def measured(server: str, client: str, field: str) -> float:
    """A field of ibv_pingpong's row. Times are in microseconds."""
    row = json.loads(client_output(server, f"{client} --json"))
    return float(row[field] if field in row else row["rtt_ns"][field] / 1000)


def last_row(command: str, column: int) -> float:
    """A figure from the table of perftest or ucx_perftest."""
    # A run now and then has no figures in its row, and is repeated.
    for _ in range(5):
        output = client_output(command, command)
        if rows := [line.split() for line in output.splitlines() if re.fullmatch(r"[\d\s.]+\d\s*", line)]:
            return float(rows[-1][column])
    raise RuntimeError(f"{command} printed no figures:\n{output}")


def bare_round_trip() -> float:
    return float(subprocess.check_output(["target/bench/bare", *map(str, CORES)]))


def pattern_rate(work: str, size: int) -> float:
    return float(start(f"target/bench/pattern {work} {size}", CORES[1]).communicate()[0])


def start_up(command: str) -> float:
    """Milliseconds until a connection is accepted."""
    port = next(PORTS)
    started = time.perf_counter()
    server = start(f"{command} -p {port}", CORES[0])
    os.sched_setaffinity(0, [CORES[1]])
    while server.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                break
    elapsed = time.perf_counter() - started
    server.kill()
    server.communicate()
    return elapsed * 1000


def peak_memory(command: str) -> float:
    """The client's resident KiB, as last seen before it exits."""
    peak = 0.0
    with running(command, command) as (_, client):
        while found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{client.pid}/status").read_text()):
            peak = float(found[1])
            time.sleep(0.002)
    return peak


def in_front_of_device(library: str) -> str:
    """A command's prefix that preloads one of bench's libraries."""
    return f"env LD_PRELOAD={Path('target/bench', library).resolve()}:{os.environ['LD_PRELOAD']}"


def instructions(command: str) -> float:
    """A client's own, per exchange, with all libraries but the device."""
    return counted(command, command, 5000, lambda binary: not binary.endswith("outside.so"))


def instructions_in_executable(server: str, client: str) -> float:
    """A client's own, per message, without any library."""
    return counted(server, client, 131072, lambda binary: ".so" not in binary)


def counted(server: str, client: str, short: int, is_counted: Callable[[str], bool]) -> float:
    """The difference between a long run and a short one."""

    def count(iterations: int) -> int:
        with tempfile.TemporaryDirectory() as folder:
            options = f"--separate-threads=yes --compress-strings=no --callgrind-out-file={folder}/out"
            callgrind = f"{in_front_of_device('outside.so')} valgrind -q --fair-sched=yes --tool=callgrind {options}"
            client_output(f"{server} -n {iterations}", f"{callgrind} {client} -n {iterations}")
            total, counts, previous = 0, True, ""
            for line in Path(folder, "out-01").read_text().splitlines():
                if line.startswith("ob="):
                    counts = is_counted(line)
                # The line after a call repeats the cost of what was called.
                elif counts and not previous.startswith("calls=") and (cost := re.fullmatch(r"[-+*\d]\d* (\d+)", line)):
                    total += int(cost[1])
                previous = line
            return total

    return (count(5 * short) - count(short)) / (4 * short)
