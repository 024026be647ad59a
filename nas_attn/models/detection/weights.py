"""Starting a detector from weights for all of it, or for its backbone alone."""

from collections.abc import Mapping

from torch import Tensor, nn

from nas_attn.errors import UserError
from nas_attn.models.detection.layout import part_of

_DEEPEST_OWNER = 3


def load_weights(detector: nn.Module, state: Mapping[str, Tensor], origin: str) -> list[str]:
    """Load them into the module whose names they have. Returns the paths of the modules left without weights."""
    shapes = {key: tensor.shape for key, tensor in detector.state_dict().items()}
    owners = [path for path, _ in detector.named_modules() if path.count(".") < _DEEPEST_OWNER]
    owner = max(owners, key=lambda path: sum(_joined(path, key) in shapes for key in state))
    named = {_joined(owner, key): tensor for key, tensor in state.items()}
    fitting = {key: tensor for key, tensor in named.items() if shapes.get(key, tensor.shape) == tensor.shape}
    # Names that the model lacks are passed on, because torchvision's modules translate those of older versions.
    missing = detector.load_state_dict(fitting, strict=False).missing_keys
    missing = [key for key in missing if not key.endswith("num_batches_tracked")]

    fresh = dict.fromkeys(key.rpartition(".")[0] for key in missing)
    # Another number of classes changes only the length of the last layers, whatever they are called.
    unfit = [
        key
        for key in missing
        if part_of(key) == "backbone" and not (key in named and _gives_other_classes(detector, key, named[key]))
    ]
    if unfit:
        raise UserError(
            f"{origin} does not fit the model's backbone: {len(unfit)} tensors are missing or have another shape, "
            f"first {unfit[0].removeprefix('network.')!r}"
        )
    return list(fresh)


def _joined(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _gives_other_classes(detector: nn.Module, key: str, given: Tensor) -> bool:
    layer = detector.get_submodule(key.rpartition(".")[0])
    is_last = isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None
    return is_last and given.shape[1:] == detector.get_parameter(key).shape[1:]
