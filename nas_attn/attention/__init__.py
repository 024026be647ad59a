"""Attention modules by name: `create("cbam", channels=64, reduction=16, kernel=7)`."""

from nas_attn.attention.factory import check_knobs, constructor_arguments, create, names_of, register, signature, unfit
from nas_attn.attention.table import TYPES, AttentionType

__all__ = [
    "TYPES",
    "AttentionType",
    "check_knobs",
    "constructor_arguments",
    "create",
    "names_of",
    "register",
    "signature",
    "unfit",
]
