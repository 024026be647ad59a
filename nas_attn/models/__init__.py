"""Backbones, their sites, insertion and cost."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nas_attn.models.factory import create

__all__ = ["create"]


def __getattr__(name: str) -> Any:
    # Settings live in this package too, and reading them must not load torch.
    if name == "create":
        from nas_attn.models.factory import create

        return create
    raise AttributeError(name)
