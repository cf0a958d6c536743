"""Prints, as a JSON list, what PyYAML or tomllib reads from each file, with Plato's includes. null is a refusal."""

import json
import re
import sys
import tomllib
from pathlib import Path
from typing import Any

import yaml


class Loader(yaml.SafeLoader):
    pass


def with_includes(table: Any, folder: Path) -> Any:
    if not isinstance(table, dict):
        return table
    base = read(folder / table.pop("include")) if "include" in table else {}
    return base | {key: with_includes(value, folder) for key, value in table.items()}


def read(path: Path) -> Any:
    with path.open("rb") as file:
        return with_includes(tomllib.load(file), path.parent) if path.suffix == ".toml" else yaml.load(file, Loader)


def outcome(path: str) -> Any:
    try:
        return {"value": read(Path(path))}
    except (ValueError, yaml.YAMLError):
        return None


Loader.add_constructor("!include", lambda loader, node: read(Path(loader.name).parent / node.value))
Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d.]+[eE][-+]?\d+$"), None)
print(json.dumps([outcome(path) for path in sys.argv[1:]]))
