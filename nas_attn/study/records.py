"""The kinds of record in a ledger, and the history that they add up to."""

from dataclasses import dataclass, field
from typing import Any, Literal

from nas_attn.models.site import Site
from nas_attn.space.architecture import Architecture
from nas_attn.study.settings import Settings
from nas_attn.training.recipe import Part

FORMAT = 2

Command = Literal["search", "train"]
PhaseName = Literal["baseline", "search", "confirm", "train"]
Status = Literal["complete", "diverged", "stopped", "failed", "unfinished", "lost", "out_of_memory"]
MISHAPS = ("lost", "out_of_memory")
"""The machine's fault, and so no evidence about the network. A later sitting tries such a run again."""


@dataclass
class DataSummary:
    classes: list[str]
    shape: tuple[int, int, int]
    images: dict[str, int]
    fingerprint: str
    preprocessing: dict[str, Any] = field(default_factory=dict)
    mean: list[float] = field(default_factory=list)
    std: list[float] = field(default_factory=list)
    groups: dict[str, int] = field(default_factory=dict)
    folds: int = 1

    def tested(self, unit: Literal["images", "groups"], folds: int | None = None) -> int:
        """How many this many folds hold between them; by default all."""
        counts = self.groups if unit == "groups" and self.groups else self.images
        further = min(folds or self.folds, self.folds) - 1
        return counts["test"] + (further and round(counts["train"] * further / (self.folds - 1)))


@dataclass
class StudyRecord:
    """Opens each sitting. The recipe in `settings` is resolved."""

    settings: Settings
    data: DataSummary
    date: str = ""
    command: Command = "search"
    identity: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """What the answer says about the data."""
    rungs: list[int] = field(default_factory=list)
    train_on: str = "train"
    trials: int | None = None
    network: str | None = None
    """The id of the architecture that `train` was asked for."""
    named: dict[str, str] = field(default_factory=dict)
    """The id of each named candidate, by its name."""
    format: int = FORMAT
    kind: Literal["study"] = "study"


@dataclass
class BackboneRecord:
    id: str
    knobs: dict[str, Any]
    sites: list[Site]
    kind: Literal["backbone"] = "backbone"


@dataclass
class ArchitectureRecord:
    id: str
    label: str
    role: str
    backbone: dict[str, Any]
    attention: dict[str, dict[str, Any]]
    plain_id: str
    params: int
    macs: int
    other_ops: int
    point: tuple[int, ...] | None = None
    latency: float | None = None
    latency_low: float | None = None
    latency_high: float | None = None
    """These three are filled in by a later `Latency`."""
    kind: Literal["architecture"] = "architecture"

    @property
    def architecture(self) -> Architecture:
        return Architecture.of(self.backbone, self.attention)

    def cost(self, name: str) -> float:
        """0 for a latency that is not measured yet."""
        return getattr(self, name) or 0


@dataclass
class Start:
    run: int
    id: str
    phase: PhaseName
    seed: int
    fold: int = 0
    kind: Literal["start"] = "start"


@dataclass
class Outcome:
    """What a worker reports of a run. While it trains, that is what would be recorded if it were stopped now."""

    status: Status
    accuracy: float | None = None
    test_accuracy: float | None = None
    resampled: list[float] = field(default_factory=list)
    test_resampled: list[float] = field(default_factory=list)
    curve: list[tuple[float | None, float | None]] = field(default_factory=list)
    seconds: float = 0.0
    device: str | None = None
    node: str | None = None
    error: str | None = None
    log_loss: float | None = None
    """On validation."""
    activity: float | None = None
    """How much the liveliest inserted module changes its map, beyond a fixed scale and shift per channel."""


@dataclass(kw_only=True)
class Finish(Outcome):
    run: int
    elapsed: float = 0.0
    kind: Literal["finish"] = "finish"


@dataclass(kw_only=True)
class Run(Outcome):
    """One training of one architecture: its `Start`, joined with its `Finish` once there is one."""

    run: int
    id: str
    phase: PhaseName
    seed: int
    fold: int = 0
    elapsed: float = 0.0

    @property
    def training_loss(self) -> float | None:
        return self.curve[-1][0] if self.curve and self.status == "complete" else None


@dataclass
class Clock:
    elapsed: float
    kind: Literal["clock"] = "clock"


@dataclass(frozen=True)
class Effect:
    """A contrast's estimate and 95% interval in points of accuracy, and the number of runs that had the ingredient."""

    kind: str
    type: str | None
    stage: str | None
    name: str | None
    value: Any
    effect: float
    low: float
    high: float
    runs: int


@dataclass
class Estimates:
    runs: int = 0
    noise: float = 0.0
    accuracy: dict[str, float] = field(default_factory=dict)
    effects: list[Effect] = field(default_factory=list)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    kind: Literal["estimates"] = "estimates"


@dataclass
class Finalist:
    """A network, and the ids of those that it is compared with."""

    id: str
    role: str
    plain: str
    equal_cost: str | None = None
    model: str | None = None

    @property
    def references(self) -> dict[str, str]:
        """By the column of the results that holds the difference."""
        named = {"gain": self.plain, "equal_cost_gain": self.equal_cost, "model_gain": self.model}
        return {column: name for column, name in named.items() if name not in (None, self.id) and name}


@dataclass(frozen=True)
class Look:
    """A number of seeds after which a comparison may end, and the share of its error rate that the seeds get there."""

    seeds: int
    share: float = 1.0


@dataclass
class RoundRecord:
    number: int
    finalists: list[Finalist]
    comparisons: int
    seeds: list[int]
    tolerance: float
    basis: dict[str, Any] = field(default_factory=dict)
    """The settings and the number of runs from which it was planned."""
    looks: list[Look] = field(default_factory=list)
    """None at all for a round that trains every seed."""
    kind: Literal["round"] = "round"


@dataclass
class Ablation:
    """A winner, and the network that keeps its convolutions and holds its gates constant."""

    id: str
    constant: str
    kind: Literal["ablation"] = "ablation"


@dataclass
class Latency:
    id: str
    latency: float
    low: float | None = None
    high: float | None = None
    """Four readings in five lay between these."""
    kind: Literal["latency"] = "latency"


@dataclass
class RelativeLatency:
    """By runtime, a pick's latency as a multiple of the model's as given."""

    id: str
    ratios: dict[str, float]
    kind: Literal["relative_latency"] = "relative_latency"


@dataclass
class LatencyParts:
    """Milliseconds of each backbone, and what each option adds, by attention slot and backbone."""

    base: list[float]
    added: list[list[list[float]]]
    kind: Literal["latency_parts"] = "latency_parts"


@dataclass
class DeviceCheck:
    """The parts of the fast path that every run on this kind of device goes without, and what each did in the check."""

    device: str
    without: dict[Part, str] = field(default_factory=dict)
    kind: Literal["device_check"] = "device_check"

    @property
    def note(self) -> str:
        faults = "; ".join(f"{part} {fault}" for part, fault in self.without.items())
        return f"On {self.device}, every run goes without {' and '.join(self.without)}. In a check, {faults}."


Record = (
    StudyRecord | BackboneRecord | ArchitectureRecord | Start | Finish | Clock | Estimates | RoundRecord | Latency
) | (LatencyParts | RelativeLatency | Ablation | DeviceCheck)


@dataclass
class History:
    """What the records add up to."""

    sittings: list[StudyRecord] = field(default_factory=list)
    backbones: dict[str, BackboneRecord] = field(default_factory=dict)
    architectures: dict[str, ArchitectureRecord] = field(default_factory=dict)
    runs: dict[int, Run] = field(default_factory=dict)
    order: list[tuple[str, int]] = field(default_factory=list)
    """("start", "mishap" or "finish", run), as they happened."""
    rounds: list[RoundRecord] = field(default_factory=list)
    ablations: dict[str, str] = field(default_factory=dict)
    checks: dict[str, DeviceCheck] = field(default_factory=dict)
    estimates: Estimates = field(default_factory=Estimates)
    latency_parts: LatencyParts | None = None
    relative_latencies: dict[str, dict[str, float]] = field(default_factory=dict)
    elapsed: float = 0.0
    """Seconds that searches have spent on this study."""

    @property
    def study(self) -> StudyRecord:
        return self.sittings[-1]

    @property
    def given(self) -> ArchitectureRecord | None:
        """The model as given."""
        return next((each for each in self.architectures.values() if not each.attention and not each.backbone), None)

    @property
    def names(self) -> dict[str, str]:
        """By id. A network keeps its name until it is renamed, or the name is given to another."""
        names: dict[str, str] = {}
        for name, network in (pair for sitting in self.sittings for pair in sitting.named.items()):
            names = {other: kept for other, kept in names.items() if kept != name} | {network: name}
        return names

    @property
    def limits(self) -> dict[str, float]:
        """The study's constraints. A relative one is left out until the model as given has that cost."""
        given = self.given
        costs = {name: given.cost(name) for name in ("params", "macs", "latency")} if given else {}
        return self.study.settings.constraints.limits(costs)

    def apply(self, record: Record) -> None:
        match record:
            case Start():
                self.runs[record.run] = Run(
                    "unfinished", run=record.run, id=record.id, phase=record.phase, seed=record.seed, fold=record.fold
                )
                self.order.append((record.kind, record.run))
            case Finish():
                vars(self.runs[record.run]).update(item for item in vars(record).items() if item[0] != "kind")
                self.order.append(("mishap" if record.status in MISHAPS else "finish", record.run))
            case ArchitectureRecord():
                self.architectures[record.id] = record
            case StudyRecord():
                self.sittings.append(record)
            case BackboneRecord():
                self.backbones[record.id] = record
            case Latency():
                timed = self.architectures[record.id]
                timed.latency, timed.latency_low, timed.latency_high = record.latency, record.low, record.high
            case LatencyParts():
                self.latency_parts = record
            case RelativeLatency():
                self.relative_latencies[record.id] = record.ratios
            case RoundRecord():
                self.rounds.append(record)
            case Ablation():
                self.ablations[record.id] = record.constant
            case DeviceCheck():
                self.checks[record.device] = record
            case Estimates():
                self.estimates = record
        if isinstance(record, Finish | Clock):
            self.elapsed = max(self.elapsed, record.elapsed)
