"""Reading weights as training scripts save them, without running anything in the file."""

import json
import pickle
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from nas_attn.errors import UserError, some

METADATA_KEY = "nas_attn"
"""Under it, an export's weights say in JSON what attention and inputs they were trained with."""
_WRAPPERS = ("module", "_orig_mod")
_USUAL_NAMES = {"state_dict", "model_state_dict", "model", "net", "network", *_WRAPPERS}
_DEEPEST_OWNER = 3


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    groups: dict[str, dict[str, Tensor]]
    """Each dict of tensors in the file, by the dotted keys that lead to it."""
    facts: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.suffix == ".safetensors":
                return cls(path, {"": load_file(path)}, recorded_facts(path))
            if groups := dict(_groups(unpickled(path), "")):
                return cls(path, groups)
            cause = "it holds no state_dict, and a pickled model is never run"
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
        raise UserError(
            f"model.checkpoint: {path} cannot be read as weights ({cause}). "
            "Save them with torch.save(model.state_dict(), path) or as .safetensors."
        )

    def aligned(self, model: nn.Module) -> "Weights":
        """The tensors under the model's own names, whichever prefix the file has or lacks."""
        own = model.state_dict()
        endings = defaultdict(list)
        for key, tensor in own.items():
            for prefix, rest in _splits(_unwrapped(key)):
                if prefix.count(".") <= _DEEPEST_OWNER:
                    endings[rest, getattr(tensor, "shape", None)].append(prefix)
        votes = Counter(
            (group, prefix, owner)
            for group, tensors in self.groups.items()
            for key, tensor in tensors.items()
            for prefix, rest in _splits(_unwrapped(key))
            for owner in endings.get((rest, tensor.shape), ())
        )
        most = max(votes.values(), default=0)
        best = [each for each in votes if votes[each] == most] or [(next(iter(self.groups)), "", "")]
        best.sort(key=lambda each: (_oddity(*each), each))
        names = {_unwrapped(key): key for key in own}
        first, *rivals = (self._renamed(*each, names) for each in best if _oddity(*each) == _oddity(*best[0]))
        # Parts of one network can tie too, but then the file fits no better than by chance, which the caller reports.
        if most > len(own) / 2 and any(not _same(first.tensors, each.tensors) for each in rivals):
            raise UserError(
                f"model.checkpoint: {self.path} holds several networks that fit the model, under "
                f"{some(repr(f'{group}.{prefix}'.strip('.')) for group, prefix, _ in best)}. Save one of them alone."
            )
        owners = {key.partition(".attention.")[0] for key in first.tensors if ".attention." in key}
        first.replaced.update(path for path in owners if f"{path}.weight" in own.keys() - first.tensors.keys())
        return first

    def _renamed(self, group: str, prefix: str, owner: str, names: Mapping[str, str]) -> "Weights":
        weights = Weights({}, [])
        for key, tensor in self.groups[group].items():
            if (plain := _unwrapped(key)).startswith(prefix):
                name = owner + plain.removeprefix(prefix)
                weights.tensors[names.get(name, name)] = tensor
            else:
                weights.others.append(key)
        for other in (other for other in self.groups if other != group):
            top = other.partition(".")[0]
            inside = f"everything under {top if top != group.partition('.')[0] else other}"
            weights.others.extend([inside] if other else self.groups[other])
        return weights


@dataclass(frozen=True)
class Weights:
    tensors: dict[str, Tensor]
    others: list[str]
    """What else the file holds."""
    replaced: set[str] = field(default_factory=set)
    """The model's convolutions in whose place it has attention."""

    def under(self, path: str) -> dict[str, Tensor]:
        return {key.removeprefix(f"{path}."): each for key, each in self.tensors.items() if key.startswith(f"{path}.")}


def recorded_facts(path: Path) -> dict[str, Any]:
    """Empty unless the file is an export's."""
    if path.suffix != ".safetensors":
        return {}
    try:
        with safe_open(path, "pt") as file:
            return dict(json.loads((file.metadata() or {}).get(METADATA_KEY, "{}")))
    except Exception as error:
        raise UserError(f"model.checkpoint: {path} cannot be read as weights ({error})") from error


def matching(model: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those that have their name and shape in the model."""
    own = model.state_dict()
    return {key: tensors[key] for key, each in own.items() if key in tensors and tensors[key].shape == each.shape}


def unpickled(path: Path) -> Any:
    """The file's tensors and plain data, with a placeholder for any other object."""
    try:
        return torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        # TorchScript and tar archives, which torch would open in other ways, raise another error above.
        reader = SimpleNamespace(
            __name__=__name__, Unpickler=_TensorsOnly, load=lambda file, **options: _TensorsOnly(file, **options).load()
        )
        return torch.load(path, "cpu", pickle_module=reader, weights_only=False)


def attributes(value: Any) -> Any:
    """Those that an unpickled object was saved with."""
    return value.state if isinstance(value, _Placeholder) else vars(value)


class _TensorsOnly(pickle.Unpickler):
    """Imports nothing that the file names. Arguments, NumPy scores and all other objects become placeholders."""

    def find_class(self, module: str, name: str) -> Any:
        # New functions and classes each time, because a pickle can set attributes on what it is given.
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, offset, size, stride, *_: torch._utils._rebuild_tensor(
                    storage, offset, size, stride
                )
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
        return type("Placeholder", (_Placeholder,), {})


class _Placeholder(dict[Any, Any]):
    """Keeps only its state, and the items that it is given as a dict."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def _ignore(self, *args: Any, **kwargs: Any) -> "_Placeholder":
        return _Placeholder()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    __call__ = append = extend = add = _ignore
    __hash__ = object.__hash__  # type: ignore[assignment]


def _groups(content: Any, path: str) -> Iterator[tuple[str, dict[str, Tensor]]]:
    if isinstance(content, dict | list | tuple):
        items = list(content.items() if isinstance(content, dict) else enumerate(content))
        if tensors := {str(key): each.detach() for key, each in items if isinstance(each, Tensor)}:
            yield path, tensors
        for key, each in items:
            yield from _groups(each, f"{path}.{key}".lstrip("."))


def _unwrapped(key: str) -> str:
    """DataParallel and torch.compile each put a name before the keys of what they wrap."""
    *parts, last = key.split(".")
    return ".".join([*(part for part in parts if part not in _WRAPPERS), last])


def _splits(key: str) -> Iterator[tuple[str, str]]:
    for start in (0, *(index + 1 for index, letter in enumerate(key) if letter == ".")):
        yield key[:start], key[start:]


def _oddity(group: str, prefix: str, owner: str) -> int:
    """Among equal fits, such as a network and its moving average, the one under the usual names is meant."""
    return sum(part not in _USUAL_NAMES for part in f"{group}.{prefix}{owner}".split(".") if part)


def _same(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
