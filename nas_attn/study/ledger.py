"""The ledger: a study's only state, one JSON record a line, only ever appended to."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nas_attn.errors import StudyError, UserError

FORMAT = 1
FILE_NAME = "ledger.jsonl"
Record = dict[str, Any]


@dataclass
class History:
    """What the records add up to. docs/study-folder.md lists their fields."""

    study: Record = field(default_factory=dict)
    """The latest `study` record: settings, data, versions."""
    backbones: dict[str, Record] = field(default_factory=dict)
    architectures: dict[str, Record] = field(default_factory=dict)
    runs: dict[int, Record] = field(default_factory=dict)
    """A run's `start` record, merged with its `finish` record once there is one."""
    order: list[tuple[str, int]] = field(default_factory=list)
    """("start" or "finish", run), as they happened."""
    rounds: list[Record] = field(default_factory=list)
    estimates: Record = field(default_factory=dict)
    latency_parts: Record = field(default_factory=dict)
    elapsed: float = 0.0
    """Seconds that searches have spent on this study."""

    def apply(self, record: Record) -> None:
        self.elapsed = max(self.elapsed, record.get("elapsed", 0.0))
        match record["kind"]:
            case "clock":
                pass
            case "study":
                self.study = record
            case "backbone":
                self.backbones[record["id"]] = record
            case "architecture":
                self.architectures[record["id"]] = record
            case "latency":
                self.architectures[record["id"]]["latency"] = record["latency"]
            case "latency_parts":
                self.latency_parts = record
            case "start":
                self.runs[record["run"]] = record | {"status": "unfinished"}
                self.order.append(("start", record["run"]))
            case "finish":
                self.runs[record["run"]].update(record)
                self.order.append(("finish", record["run"]))
            case "round":
                self.rounds.append(record)
            case "estimates":
                self.estimates = record
            case kind:
                raise ValueError(f"unknown kind of record {kind!r}")


def read_history(folder: Path) -> History:
    """Safe beside a running search: a last line without its newline is not a record yet."""
    path, history = folder / FILE_NAME, History()
    if not path.is_file():
        raise UserError(f"{folder} is not a study folder: it has no {FILE_NAME}")
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], start=1):
        try:
            record = json.loads(line)
            if record.get("format", FORMAT) > FORMAT:
                raise UserError(f"{folder} has format {record['format']}; upgrade nas_attn, which reads up to {FORMAT}")
            history.apply(record)
        except UserError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(f"{path} is damaged in line {number} ({error}); restore it from a copy") from error
    return history


class Ledger:
    """The one writer. Without a folder it keeps the history in memory only."""

    def __init__(self, folder: Path | None) -> None:
        self.history = History()
        self._path = folder / FILE_NAME if folder else None
        self._length = 0
        if folder and self._path and self._path.exists():
            self.history = read_history(folder)
            self._length = self._path.read_bytes().rfind(b"\n") + 1

    def restart(self) -> None:
        self.history, self._length = History(), 0

    def append(self, kind: str, **fields: Any) -> None:
        """The record is on disk when this returns."""
        line = json.dumps({"kind": kind, **fields}, allow_nan=False, separators=(",", ":")).encode() + b"\n"
        if self._path:
            try:
                with self._path.open("ab") as file:
                    file.truncate(self._length)  # drops a line torn by a crash or a full disk
                    file.write(line)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise StudyError.cannot_write(self._path, error) from error
        self._length += len(line)
        self.history.apply(json.loads(line))
