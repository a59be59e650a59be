"""Nsight Systems reports, through their SQLite export.

Only the tables of CUDA activity, NVTX ranges and GPU names are read. The ones that hold the
author's environment and console output are never opened.
"""

import re
import shlex
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from stepprof.errors import NoStepsError, StepprofError
from stepprof.importers.activity.intervals import LONGEST_TRACE_NS, MAX_THREADS
from stepprof.importers.activity.model import NONE, NS, SPAN, Activity, Kind, Numbering
from stepprof.importers.activity.operands import read_operands
from stepprof.importers.activity.timeline import Advice, Built, build_timeline
from stepprof.importers.activity.totals import GRAPH_NAME, guess_framework
from stepprof.importers.activity.vocabulary import PRODUCT_OP, api_name
from stepprof.importers.source import Source
from stepprof.recording.model import Ints, Recording, Rows

SQLITE_MAGIC = b"SQLite format 3\0"
REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"
REPORT_ENDINGS = (".nsys-rep", ".qdrep")
ADVICE = Advice(
    steps='put an NVTX range "step N" round each, or run the program under stepprof run',
    stacks="use stepprof run to get lines",
    device="profile with --trace=cuda,nvtx",
)

_ACTIVITY = "CUPTI_ACTIVITY_KIND_"
_DOMAIN_CREATED = 75
_RANGE_TYPES = "59, 60, 70, 71"  # push-pop and start-end, live and from a text file
_COPY_KINDS = {1: "HtoD", 2: "DtoH", 3: "HtoD", 4: "DtoH", 9: "HtoH", 11: "HtoD", 12: "DtoH"}
_PAGEABLE = 0
_THREAD_BITS = 24  # a global id is the process's, then the thread's
_OP_DETAILS = re.compile(r", (?:seq = (\d{1,18})|stashed seq|op_id|sizes)\b.*")  # from emit_nvtx
_PRODUCT_SIZES = re.compile(r"(aten::\w+),.*? sizes = (\[[\[\]\d, ]*\])")

# As SPAN, after who owns the span: a global thread or process id, and a device.
_ROW = np.dtype([("owner", "i8"), ("device", "i8"), *SPAN.descr])
_Row = tuple[int, ...]


def recognises(source: Source) -> bool:
    return source.head.startswith(SQLITE_MAGIC) or _is_report(source)


def read(source: Source, step_on: str | None = None) -> Recording:
    with source.as_file() as path, _as_sqlite(source, path) as export:
        try:
            uri = f"{export.resolve().as_uri()}?mode=ro&immutable=1"
            with closing(sqlite3.connect(uri, uri=True)) as connection:
                return _read_export(source, _Export(connection), step_on)
        except (sqlite3.Error, TypeError, ValueError, OverflowError) as error:
            raise StepprofError(
                f"{source.name}: the SQLite file is damaged or cut off ({error}). Export it again."
            ) from error


def _is_report(source: Source) -> bool:
    named = source.name.removesuffix(".gz").endswith(REPORT_ENDINGS) and b"\0" in source.head
    return source.head.startswith(REPORT_MAGIC) or named


@contextmanager
def _as_sqlite(source: Source, path: Path) -> Iterator[Path]:
    if source.head.startswith(SQLITE_MAGIC):
        yield path
        return
    nsys = shutil.which("nsys")
    if nsys is None:
        export = shlex.quote(Path(source.name).stem + ".sqlite")
        raise StepprofError(
            f"{source.name}: only nsys can open this report, and it is not on PATH. Run `nsys "
            f"export --type sqlite --output {export} {shlex.quote(source.name)}` where it is "
            f"installed, then give {export}."
        )
    with tempfile.TemporaryDirectory(prefix="stepprof-") as folder:
        # nsys goes by the ending, and may write beside its input.
        report = Path(folder, "report.qdrep" if ".qdrep" in source.name else "report.nsys-rep")
        report.symlink_to(path.resolve())
        output = Path(folder, "report.sqlite")
        command = [nsys, "export", "--type", "sqlite", "--output", str(output), str(report)]
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if done.returncode or not output.exists():
            said = (done.stderr.strip() or done.stdout.strip() or "no message").splitlines()[-1]
            raise StepprofError(
                f"{source.name}: nsys export failed ({said}). Export it with the version of nsys "
                "that recorded it, or a later one."
            )
        yield output


class _Export:
    """Any table may be missing, and columns come and go between versions."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.text_factory = lambda data: data.decode(errors="replace")
        self._connection = connection
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables = {name for (name,) in listed}
        self.names = Numbering[str]()
        self.sizes = Numbering[str]()
        self._strings: dict[int, str] = {}

    def select(self, table: str, *columns: str, where: str = "1") -> Iterator[tuple[Any, ...]]:
        if table not in self.tables:
            return iter(())
        present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        listed = ", ".join(f'"{column}"' if column in present else "NULL" for column in columns)
        return self._connection.execute(f"SELECT {listed} FROM {table} WHERE {where}")

    def string(self, key: int | None) -> str:
        if key is None:
            return ""
        if key not in self._strings:
            found = next(self.select("StringIds", "value", where=f"id = {int(key)}"), [""])
            self._strings[key] = str(found[0])
        return self._strings[key]

    def spans(self) -> Rows:
        parts = [self._ranges(), self._runtime(), self._kernels(), self._copies(), self._rest()]
        return np.concatenate([np.fromiter(part, _ROW) for part in parts])

    def _timed(self, table: str, *columns: str, where: str = "1") -> Iterator[tuple[Any, ...]]:
        return self.select(table, "start", "end", *columns, where=f'"end" >= start AND {where}')

    def _row(
        self,
        kind: Kind,
        name: str,
        start: int,
        end: int,
        owner: int | None,
        link: int | None,
        device: int | None = None,
        size: int | None = None,
        operands: int = NONE,
    ) -> _Row:
        link = NONE if link is None else link
        return (
            owner or 0,
            device or 0,
            start,
            end,
            link,
            size or 0,
            self.names[name],
            0,
            NONE,
            operands,
            kind,
        )

    def _ranges(self) -> Iterator[_Row]:
        columns = ("globalTid", "domainId", "text", "textId")
        domains = {
            ((thread or 0) >> _THREAD_BITS, domain): text or self.string(key)
            for thread, domain, text, key in self.select(
                "NVTX_EVENTS", *columns, where=f"eventType = {_DOMAIN_CREATED}"
            )
        }
        for start, end, thread, domain, text, key in self._timed(
            "NVTX_EVENTS", *columns, where=f"eventType IN ({_RANGE_TYPES})"
        ):
            name, sequence = str(text or self.string(key)), None
            sizes = _PRODUCT_SIZES.match(name)
            if details := _OP_DETAILS.search(name):
                name, sequence = name[: details.start()], int(details[1]) if details[1] else None
            own = domains.get(((thread or 0) >> _THREAD_BITS, domain)) == "stepprof"
            operands = self.sizes[sizes[2]] if sizes and PRODUCT_OP.match(sizes[1]) else NONE
            kind = Kind.OWN_RANGE if own else Kind.RANGE
            yield self._row(kind, name, start, end, thread, sequence, operands=operands)

    def _runtime(self) -> Iterator[_Row]:
        name = cache(lambda key: api_name(self.string(key)))
        for start, end, thread, link, key in self._timed(
            _ACTIVITY + "RUNTIME", "globalTid", "correlationId", "nameId"
        ):
            yield self._row(Kind.RUNTIME, name(key), start, end, thread, link)

    def _work(self, table: str, *columns: str) -> Iterator[tuple[Any, ...]]:
        return self._timed(_ACTIVITY + table, "globalPid", "correlationId", "deviceId", *columns)

    def _kernels(self) -> Iterator[_Row]:
        for *common, full, short in self._work("KERNEL", "demangledName", "shortName"):
            yield self._row(Kind.KERNEL, self.string(short if full is None else full), *common)

    def _copies(self) -> Iterator[_Row]:
        for *common, kind, source, target in self._work(
            "MEMCPY", "bytes", "copyKind", "srcKind", "dstKind"
        ):
            memory = " (Pageable)" if _PAGEABLE in (source, target) else ""
            yield self._row(Kind.COPY, f"Memcpy {_COPY_KINDS.get(kind, 'DtoD')}{memory}", *common)

    def _rest(self) -> Iterator[_Row]:
        yield from (self._row(Kind.MEMSET, "Memset", *row) for row in self._work("MEMSET"))
        yield from (self._row(Kind.GRAPH, GRAPH_NAME, *row) for row in self._work("GRAPH_TRACE"))

    def device_name(self, device: int) -> str:
        gpus = list(self.select("TARGET_INFO_GPU", "cuDevice", "name"))
        gpus = gpus or list(self.select("TARGET_INFO_CUDA_GPU", "cudaId", "name"))
        used = [gpu for gpu in gpus if gpu[0] == device] or gpus
        return str((used[0][1] if used else None) or "GPU")


def _read_export(source: Source, export: _Export, step_on: str | None) -> Recording:
    if "StringIds" not in export.tables:
        raise StepprofError(
            f"{source.name}: is an SQLite database but not an Nsight Systems export. Make one "
            "with `nsys export --type sqlite REPORT`."
        )
    rows = export.spans()
    built = [
        _read_process(
            source, export, rows.compress(rows["owner"] >> _THREAD_BITS == process), step_on
        )
        for process in _training_processes(rows)
    ]
    has_cuda = bool((rows["kind"] >= Kind.RUNTIME).any())
    built = [each for each in built if has_cuda or len(each.timeline)]
    if not built and step_on is None:  # Else the caller says that the name fits nothing.
        raise NoStepsError(
            f"{source.name}: the capture has no CUDA tables and no NVTX steps, so nsys traced no "
            "GPU work. Check that the program used the GPU, and profile it again with "
            "`nsys profile --trace=cuda,nvtx`."
        )
    # A launcher, or a process that only asked for the device count, is not a rank.
    built = [each for each in built if len(each.timeline)] or built
    for rank, each in enumerate(built):
        each.timeline.rank, each.timeline.world_size = rank, len(built)
    notes = [*source.notes, *(note for each in built for note in each.notes)]
    if len(built) > 1:
        notes.append("An export states no ranks, so its processes were numbered by device.")
    timelines = [each.timeline for each in built]
    return Recording(timelines, source.name, "nsys", list(dict.fromkeys(notes)))


def _training_processes(rows: Rows) -> list[int]:
    """Those that gave a device work, in its order; else those that left any trace."""
    processes = rows["owner"] >> _THREAD_BITS
    for lowest in (Kind.KERNEL, Kind.RUNTIME, Kind.RANGE):
        shown = rows["kind"] >= lowest
        if found := np.unique(processes[shown]).tolist():
            return sorted(
                found, key=lambda p: _main_device(rows["device"][shown & (processes == p)])
            )
    return []


def _main_device(devices: Ints) -> int:
    values, counts = np.unique(devices, return_counts=True)
    return int(values[counts.argmax()])


def _read_process(source: Source, export: _Export, rows: Rows, step_on: str | None) -> Built:
    spans = np.empty(len(rows), SPAN)
    for column in SPAN.names or ():
        spans[column] = rows[column]
    threads, spans["thread"] = np.unique(rows["owner"], return_inverse=True)
    if (
        len(threads) > MAX_THREADS
        or int(spans["end"].max()) - int(spans["start"].min()) >= LONGEST_TRACE_NS
    ):
        raise StepprofError(
            f"{source.name}: is over the limit of 78 hours or {MAX_THREADS:,} threads. "
            "Profile fewer steps."
        )
    activity = Activity.from_spans(spans, list(export.names))
    activity.operands = [read_operands(each.encode()) for each in export.sizes]
    built = build_timeline(activity, ADVICE, step_on)
    timeline = built.timeline
    # Ranks share the export's clock.
    timeline.start_s += activity.origin * NS
    timeline.calls["start_s"] += activity.origin * NS
    timeline.events = [
        e._replace(start_s=e.start_s + activity.origin * NS) for e in timeline.events
    ]
    if len(activity.work):
        timeline.device = export.device_name(
            _main_device(rows["device"][rows["kind"] >= Kind.KERNEL])
        )
    timeline.framework = guess_framework(timeline.totals)
    return built
