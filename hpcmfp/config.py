"""Read TOML configs, apply --set, and turn validation failures into messages."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hpcmfp.errors import InputError, unknown_key_message

MAX_CONFIG_BYTES = 2**24
MOST_OUTPUTS, MOST_PERTURBATIONS = 200, 100_000  # of any simulator

Config = Path | str | Mapping[str, Any]
Schema = TypeVar("Schema", bound=BaseModel)

FilePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
AsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)]

_NAMED_BY_USERS = "models", "rules", "inputs", "outputs", "select"  # sections whose keys are not settings


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a config. Is it a TOML file?")
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Give a TOML file, saved as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        advice = "Text needs straight quotes, numbers a decimal point, and paths forward slashes. Only a section in "
        advice += "double brackets, such as [[waves]], may be repeated."
        raise InputError(f"{path} is not valid TOML: {error}. {advice}") from error


def _is_path(section: str, key: str | int) -> bool:
    return key in ("path", "solid", "background") and section not in _NAMED_BY_USERS


def _anchor_nested(value: Any, folder: Path, section: str = "") -> None:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            _anchor_nested(item, folder, str(key))
        elif _is_path(section, key) and isinstance(item, str):
            if min(item, default=" ") < " ":  # TOML reads \f, \n and \t as escapes
                raise InputError(f"{key} = {item!r} holds a backslash. Write paths with forward slashes.")
            value[key] = str(folder / Path(item).expanduser())


def _anchor_paths(config: dict[str, Any], folder: Path) -> None:
    _anchor_nested(config, folder)
    for code in (config[key] for key in ("models", "rules", "simulator") if isinstance(config.get(key), dict)):
        for name, target in code.items():
            if name != "command" and isinstance(target, str) and ".py:" in target:
                code[name] = str(folder / Path(target).expanduser())
    simulator = config.get("simulator")
    if isinstance(simulator, dict) and "command" in simulator and isinstance(simulator.setdefault("folder", "."), str):
        simulator["folder"] = str(folder / Path(simulator["folder"]).expanduser())


def _apply(config: dict[str, Any], setting: str) -> None:
    name, equals, text = (part.strip() for part in setting.partition("="))
    *sections, key = name.split(".")
    tables = [config]  # a section that is repeated, such as [[movie]], is set in each of its copies
    for section in sections:
        found = [table.setdefault(section, {}) for table in tables]
        tables = [table for item in found for table in (item if isinstance(item, list) and item else [item])]
        if not all(isinstance(table, dict) for table in tables):
            raise InputError(f"--set {setting}: {section} is a value, not a section.")
    if not (equals and key):
        raise InputError(f"--set {setting} is not of the form section.key=value, such as model.c=[5,15].")
    is_bare_path = _is_path(sections[-1] if sections else "", key) and text[:1] not in "'\""
    try:
        value = text if is_bare_path else tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    for table in tables:
        table[key] = value


def _copy_sections(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy_sections(item) for key, item in value.items()}
    return list(map(_copy_sections, value)) if isinstance(value, list) else value


def load(config: Config, settings: Sequence[str] = ()) -> dict[str, Any]:
    """Paths in a file are relative to it. Those in a mapping or in `settings` are relative to the working directory."""
    if isinstance(config, Mapping):
        raw = _copy_sections(config)
    else:
        raw = read_toml(Path(config))
        _anchor_paths(raw, Path(config).parent)
    for setting in settings:
        _apply(raw, setting)
    return raw


def _options(annotation: Any) -> list[Any]:
    """The members of a union, without their annotations."""
    if get_origin(annotation) is Annotated:
        return _options(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [option for member in get_args(annotation) for option in _options(member)]
    return [annotation]


def _fields(options: Sequence[Any]) -> dict[str, Any]:
    fields = (field for option in options for field in getattr(option, "model_fields", {}).items())
    return {field.alias or name: field.annotation for name, field in fields}


def _follow(schema: Any, location: Sequence[str | int]) -> tuple[str, list[str]]:
    """A place's name as users write it, such as waves[2].runs, and the keys that it takes."""
    name, options = "", [schema]
    for part in location:
        fields = _fields(options)
        holders = (dict, Mapping) if isinstance(part, str) else (list, tuple, Sequence)
        items = [get_args(option)[-isinstance(part, str)] for option in options if get_origin(option) in holders]
        if part in fields:
            options = _options(fields[str(part)])
        elif members := [option for option in options if getattr(option, "__name__", None) == part]:
            options = members
            continue
        elif items and not (len(options) > 1 and "[" in str(part)) and part != "[key]":
            options = [option for item in items for option in _options(item)]
        elif isinstance(part, str):  # pydantic's label for a member of a union
            continue
        name += f"[{part + 1}]" if isinstance(part, int) else f".{part}"
    return name, list(_fields(options))


def _refuse_truth_for_numbers(raw: Any, parsed: Any, name: str) -> None:
    """pydantic reads true as 1. Its strict mode does not, but would also refuse 1e6 for a count."""
    if isinstance(parsed, list | tuple):
        items = raw if isinstance(raw, list | tuple) else [raw]  # one item may stand for a list
        for item, found in zip(items, parsed, strict=False):
            _refuse_truth_for_numbers(item, found, name)
    elif isinstance(raw, Mapping):
        if isinstance(parsed, BaseModel):
            fields = type(parsed).model_fields.items()
            parsed = {field.alias or key: getattr(parsed, key) for key, field in fields}
        for key, item in raw.items():
            found = parsed.get(key) if isinstance(parsed, Mapping) else getattr(parsed, str(key), None)
            _refuse_truth_for_numbers(item, found, f"{name}.{key}")
    elif isinstance(raw, bool) and type(parsed) in (int, float):
        raise InputError(f"{name.lstrip('.')} = {str(raw).lower()}: give a number, not true or false.")


def validate(schema: type[Schema], raw: Any, section: str = "", document: str = "config") -> Schema:
    """`section` is where `raw` stands in its file, and `document` is what users call that file."""
    try:
        parsed = schema.model_validate(raw)
        _refuse_truth_for_numbers(raw, parsed, section)
        return parsed
    except ValidationError as failure:
        # A misspelt key explains other errors. Of a union's members, the one that got furthest was meant.
        error = min(failure.errors(), key=lambda error: (error["type"] != "extra_forbidden", -len(error["loc"])))
    if error["type"] == "extra_forbidden":
        parent, keys = _follow(schema, error["loc"][:-1])
        place = (section + parent).lstrip(".")
        raise InputError(unknown_key_message(str(error["loc"][-1]), keys, f"[{place}]" if place else f"the {document}"))
    name = (section + _follow(schema, error["loc"])[0]).lstrip(".")
    if error["type"] == "missing":
        advice = "`hpcmfp init` writes a commented one" if document == "config" else "There are examples in configs/"
        raise InputError(f"The {document} needs {name}. {advice}, and docs/ lists every key.")
    found = "" if isinstance(error["input"], dict) else f" = {str(error['input'])[:60]}"
    reason = error["msg"].removeprefix("Value error, ").removesuffix(".")
    if error["type"] == "model_type":
        reason = f"give a section with keys from {', '.join(_follow(schema, error['loc'])[1])}"
    if document != "config":
        found += f" in the {document}"
    raise InputError(f"{name}{found}: {reason}." if name else f"{reason}.")


def strict_json(value: Any) -> Any:
    """JSON has no infinities: inf becomes "inf", and -inf, the logarithm of zero, null."""
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "inf" if value > 0 else None
    return str(value) if isinstance(value, Path) else value
