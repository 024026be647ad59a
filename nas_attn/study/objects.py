"""Python objects in a study. Settings hold references to them, and the cache a copy for workers and exports.

The copies are pickles, so they stay out of the study folder, which may travel.
"""

import copy
import hashlib
import io
import os
import pickle
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import cloudpickle
from torch import nn

from nas_attn import attention, usercode
from nas_attn.attention.factory import type_in
from nas_attn.attention.plugins import PlugIn
from nas_attn.codegen.live_objects import Digest
from nas_attn.codegen.live_source import NoSource, source_of
from nas_attn.data.cache import UNUSED_SECONDS, area
from nas_attn.errors import UserError
from nas_attn.models.instance import drawn_tensors, is_trained
from nas_attn.section import as_list
from nas_attn.study.folder import FolderStore
from nas_attn.study.settings import Settings
from nas_attn.training.recipe import CODE_KEYS


def refer_to_objects(raw: dict[str, Any]) -> None:
    """Put a reference or a type's name in the place of each object in a study's content."""
    if isinstance(model := raw.get("model"), dict) and callable(given := model.get("name")):
        if isinstance(given, nn.Module):
            given = copy.deepcopy(given).to("cpu").float().train()
            given.zero_grad()
            if model.get("pretrained") is None and not model.get("checkpoint"):
                model["pretrained"] = is_trained(given)
        unread = drawn_tensors(given) if isinstance(given, nn.Module) and not model.get("pretrained") else []
        model["name"] = _refer(given, Digest(given, unread).text)
    if isinstance(data := raw.get("data"), dict) and is_data(given := data.get("source")):
        data["source"] = _refer_to_data(given)
    if isinstance(training := raw.get("training"), dict):
        objects = {key: training[key] for key in CODE_KEYS if callable(training.get(key))}
        training |= {key: _refer(each, Digest(each).text) for key, each in objects.items()}
    _name_types(raw)


def _name_types(raw: dict[str, Any]) -> None:
    space = raw["space"] if isinstance(raw.get("space"), dict) else {}
    types, plugins = space.get("attention") or {}, as_list(raw.get("plugins") or [])
    listed = list(types if isinstance(types, dict) else as_list(types))
    candidates = [each for each in as_list(raw.get("candidates") or []) if isinstance(each, dict)]
    placements = [each["attention"] for each in candidates if isinstance(each.get("attention"), dict)]
    names = attention.names_of([*plugins, *listed, *(type_in(spec) for each in placements for spec in each.values())])
    if any(map(callable, listed)):
        knobs = types.values() if isinstance(types, dict) else [{}] * len(listed)
        space["attention"] = dict(zip((names[each] if callable(each) else each for each in listed), knobs, strict=True))
    for placement in placements:
        for site, spec in placement.items():
            if callable(kind := type_in(spec)):
                placement[site] = (spec if isinstance(spec, dict) else {}) | {"type": names[kind]}
    if plugins:
        raw["plugins"] = [each for each in plugins if not callable(each)]


def is_data(value: Any) -> bool:
    """A data set, several of them, or a function; as opposed to a name, a path or a `data` section."""
    if isinstance(value, Mapping):
        return bool(value) and any(map(is_data, value.values())) and "source" not in map(str.lower, map(str, value))
    if isinstance(value, list | tuple):
        return any(map(is_data, value))
    return not isinstance(value, str | os.PathLike | int | float | None)


def with_own_types(settings: Settings) -> Settings:
    """`plugins`, with a reference to each type in use that the caller's process registered."""
    specs = (spec for candidate in settings.candidates for spec in candidate.attention.values())
    names = [*settings.space.attention, *(str(type_in(spec)) for spec in specs)]
    entries = {name: attention.TYPES.get(name) or attention.TYPES.get(name.lower()) for name in names}
    references = [
        Path(
            _refer(entry, Digest((entry.module, entry.limits)).text, name if name in attention.TYPES else name.lower())
        )
        for name, entry in entries.items()
        if isinstance(entry, PlugIn) and not entry.is_from_file
    ]
    return settings.model_copy(update={"plugins": list(dict.fromkeys([*settings.plugins, *references]))})


def references(settings: Settings) -> list[str]:
    """Those of all objects but the data, of which the cache has the images."""
    named = [settings.model.name, *(getattr(settings.training, key) for key in CODE_KEYS), *settings.plugins]
    return [str(each) for each in named if usercode.is_object(each)]


def keep(settings: Settings) -> None:
    """Copy the objects into the cache, with the source that an export needs, and drop those long unused."""
    for reference in references(settings):
        value = usercode.load(reference)
        is_exported = reference == settings.model.name or isinstance(value, PlugIn)
        usercode.OBJECTS[reference] = given = _with_source(value) if is_exported else usercode.Given(value)
        FolderStore(area("objects")).put(_file_name(reference), _pickled(reference, given))
    for file in area("objects").iterdir() if references(settings) else ():
        with suppress(OSError):
            if time.time() - file.stat().st_mtime > UNUSED_SECONDS:
                file.unlink()


def copies(settings: Settings) -> dict[str, bytes]:
    store = FolderStore(area("objects"))
    found = {reference: store.get(_file_name(reference)) for reference in references(settings)}
    if missing := [usercode.object_name(reference) for reference, content in found.items() if not content]:
        raise UserError(f"this machine's cache has no copy of the Python object {missing[0]}")
    return {reference: content for reference, content in found.items() if content}


@contextmanager
def keeping_types() -> Iterator[None]:
    """A revived type must not outlast the call in the place of the caller's newer one."""
    before = dict(attention.TYPES)
    try:
        yield
    finally:
        attention.TYPES.update(before)


def revive(pickles: Mapping[str, bytes]) -> None:
    for reference, content in pickles.items():
        try:
            usercode.OBJECTS[reference] = given = pickle.loads(content)
        except Exception as error:
            name = usercode.object_name(reference)
            raise UserError(f"the Python object {name} cannot be restored: {type(error).__name__}: {error}") from error
        if isinstance(given.value, PlugIn):
            attention.TYPES[usercode.object_name(reference)] = given.value


def _refer(value: Any, digest: str, name: str | None = None) -> str:
    name = name or re.sub(r"\W", "", getattr(value, "__name__", type(value).__name__), flags=re.ASCII) or "object"
    usercode.OBJECTS[reference := f"python:{name}:{digest}"] = usercode.Given(value)
    return reference


def _refer_to_data(given: Any) -> str:
    """A study knows its data by their fingerprint. This only keeps different data sets apart in the cache."""
    parts = list(given.values() if isinstance(given, Mapping) else given if isinstance(given, tuple) else [given])
    outline = [(type(each).__name__, len(each) if hasattr(each, "__len__") else 0) for each in parts]
    is_function = callable(given) and not hasattr(given, "__getitem__")
    digest = hashlib.sha256(ascii(outline).encode()).hexdigest()[:16]
    return _refer(given if is_function else lambda: given, digest, "data")


def _with_source(value: Any) -> usercode.Given:
    try:
        return usercode.Given(value, source_of(value.module if isinstance(value, PlugIn) else value))
    except NoSource as obstacle:
        return usercode.Given(value, obstacle=str(obstacle))
    except Exception as error:  # a study must not fail for the sake of its export
        return usercode.Given(value, obstacle=f"{type(error).__name__}: {error}")


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and isinstance(reduced, tuple) and "skeleton" in reduced[0].__name__:
            # With the class's id, loading the copy in this process would overwrite the methods of the user's class.
            *definition, _, extra = reduced[1]
            return reduced[0], (*definition, None, extra), *reduced[2:]
        return reduced


def _pickled(reference: str, given: usercode.Given) -> bytes:
    file = io.BytesIO()
    with ExitStack() as stack:
        for module in _not_yet_by_value(given.value):  # another machine cannot import them
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(file).dump(given)
        except Exception as error:
            raise UserError(
                f"{usercode.object_name(reference)} cannot be copied to workers and exports ({error}); "
                "define it in a file and name it as my_file.py:name"
            ) from error
    return file.getvalue()


def _not_yet_by_value(value: Any) -> Iterator[Any]:
    registered = cloudpickle.list_registry_pickle_by_value()
    return (module for module in Digest(value).own_modules if module.__name__ not in registered)


def _file_name(reference: str) -> str:
    return f"{reference.replace(':', '-')}.pickle"
