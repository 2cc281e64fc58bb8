"""The API reference, from the code: a page for each package, and each name under one import path."""

import inspect
import re
from importlib import import_module
from typing import Any

PACKAGES = (
    "dnntest core.errors data models tasks modalities transforms perception testing metamorphic coverage generators "
    "validity metrics mutation fuzzing repair diagnosis audit bench stats studies annotation plots teaching "
    "teaching.project"
)
VALUES = {  # which have no docstring
    "FROM_PROFILE": "The default of a paper's parameter whose value comes from its profile.",
    "FAULTS": "The built-in faults in training, as a tuple of `Fault`.",
    "Count": "The type of a paper's parameter that is a whole number above 0.",
    "DataName": "The type of a paper's parameter that names a data set or a folder.",
    "Limit": "The type of a paper's parameter that is a count, or `all`.",
    "ModelName": "The type of a paper's parameter that names a model.",
    "Positive": "The type of a paper's parameter that is a number above 0.",
    "Seed": "The type of a paper's parameter that is a seed.",
}


def documented() -> dict[str, dict[str, Any]]:
    """Each package's public names. One that several of them export stands under the first."""
    found: dict[str, dict[str, Any]] = {}
    for name in PACKAGES.split():
        module = import_module(name if name == "dnntest" else f"dnntest.{name}")
        earlier = {key for members in found.values() for key in members} | {"FROM_MODEL"}
        found[module.__name__] = {key: getattr(module, key) for key in module.__all__ if key not in earlier}
    return found


def signature(name: str, thing: Any) -> str:
    if inspect.isclass(thing) and not inspect.isfunction(thing.__init__):
        return name
    signature = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing)
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    signature = signature.replace(
        parameters=parameters, **{"return_annotation": signature.empty} if inspect.isclass(thing) else {}
    )
    text = re.sub(r"(?<![\w.'])(?:[A-Za-z_]\w*\.)+(?=[A-Z]|device|dtype)", "", str(signature))
    return name + re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", text)


def words(thing: Any) -> str:
    return re.sub(r"\[(.*?)\]\(.*?\)", r"\1", inspect.cleandoc(thing.__doc__ or ""))


def members(kind: type, public: set[type]) -> list[str]:
    """What a class offers, less what it has from a class that has an entry of its own."""
    covered = {name for base in kind.__mro__[1:] if base in public for name in dir(base)}
    lines = []
    for name in dict.fromkeys(name for base in kind.__mro__ if "dnntest" in base.__module__ for name in vars(base)):
        member = inspect.getattr_static(kind, name)
        if name in covered or (name[0] == "_" and name != "__call__"):
            continue
        if inspect.isroutine(called := getattr(kind, name, None)) and callable(called):
            lines.append(f"- `{signature(name, called)}`: {' '.join(words(called).split())}")
        elif hasattr(member, "fget") or hasattr(member, "func"):
            lines.append(f"- `{name}`: {' '.join(words(member).split())}")
    return [line.removesuffix(": ") for line in lines]


def entry(package: str, name: str, thing: Any, public: set[type]) -> str:
    code = f"from {package} import {name}"
    thing = inspect.unwrap(thing)
    if name in VALUES:
        return f"## {name}\n\n```python\n{code}\n```\n\n{VALUES[name]}"
    source = re.sub(r"\._?", "/", thing.__module__).removeprefix("dnntest/")
    source += "/index" * hasattr(import_module(thing.__module__), "__path__")
    bases = [f"A kind of `{base.__name__}`." for base in getattr(thing, "__mro__", ())[1:] if base in public][:1]
    parts = [f"## {name}", f"```python\n{code}\n\n{signature(name, thing)}\n```"]
    parts.append(" ".join([words(thing), *bases, f"[Its notebook](../nbs/{source}.ipynb)."]))
    return "\n\n".join([*parts, "\n".join(members(thing, public))] if inspect.isclass(thing) else parts)


def pages() -> dict[str, str]:
    """Markdown, by its path in the site."""
    names = documented()
    public = {thing for members in names.values() for thing in members.values() if inspect.isclass(thing)}
    return {
        f"api/{package}.md": "\n\n".join(
            [
                f"# {package}",
                words(import_module(package)),
                *(entry(package, *each, public) for each in members.items()),
            ]
        )
        for package, members in names.items()
    }
