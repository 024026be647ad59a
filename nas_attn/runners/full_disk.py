"""Telling a full disk from a run's own failure, which would count against its network."""

import errno
import os
import traceback

from nas_attn.errors import StudyError

_CODES = (errno.ENOSPC, errno.EDQUOT)
_FAILED_SAVE = ("] . unexpected pos ", "PytorchStreamWriter failed writing", "basic_ios::clear: iostream error")
"""All that `torch.save` says when it cannot write to a path, in one version or another."""


def stop_if_disk_is_full(error: Exception) -> None:
    # Libraries wrap the OSError in their own, and a DataLoader keeps only its text.
    story = "".join(traceback.format_exception(error))
    reasons = [os.strerror(code) for code in _CODES if os.strerror(code) in story]
    if any(phrase in story for phrase in _FAILED_SAVE):
        reasons.append("torch.save failed as it does on a full disk")
    if reasons:
        raise StudyError.cannot_write(getattr(error, "filename", None) or "a file", OSError(0, reasons[0])) from error
