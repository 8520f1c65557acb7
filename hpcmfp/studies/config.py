"""Read TOML configs, apply --set, and turn validation failures into messages."""

import copy
import math
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hpcmfp.errors import InputError, unknown_key_message

MAX_CONFIG_BYTES = 2**24

Config = Path | str | Mapping[str, Any]
Schema = TypeVar("Schema", bound=BaseModel)

FilePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0)]

_PATH_KEYS = "path", "solid"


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
        advice = "Text needs straight quotes, numbers a decimal point, and paths forward slashes."
        raise InputError(f"{path} is not valid TOML: {error}. {advice}") from error


def _anchor_paths(config: dict[str, Any], folder: Path) -> None:
    for section in config.values():
        for key in _PATH_KEYS if isinstance(section, dict) else ():
            if isinstance(section.get(key), str):
                section[key] = str(folder / Path(section[key]).expanduser())
    for name, target in config["models"].items() if isinstance(config.get("models"), dict) else ():
        if isinstance(target, str) and ".py:" in target:
            config["models"][name] = str(folder / Path(target).expanduser())


def _apply(config: dict[str, Any], setting: str) -> None:
    name, equals, text = (part.strip() for part in setting.partition("="))
    *sections, key = name.split(".")
    for section in sections:
        config = config.setdefault(section, {})
        if not isinstance(config, dict):
            raise InputError(f"--set {setting}: {section} is a value, not a section.")
    if not (equals and key):
        raise InputError(f"--set {setting} is not of the form section.key=value, such as model.c=[5,15].")
    try:
        config[key] = text if key in _PATH_KEYS and text[:1] not in "'\"" else tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        config[key] = text


def load(config: Config, settings: Sequence[str] = ()) -> dict[str, Any]:
    """Paths in a file are relative to it. Those in a mapping or in `settings` are relative to the working directory."""
    if isinstance(config, Mapping):
        raw = {key: copy.copy(value) for key, value in config.items()}
    else:
        raw = read_toml(Path(config))
        _anchor_paths(raw, Path(config).parent)
    for setting in settings:
        _apply(raw, setting)
    return raw


def _keys(schema: Any, location: Sequence[str]) -> list[str]:
    for name in location:
        annotation = schema.model_fields[name].annotation
        schema = next(option for option in (annotation, *get_args(annotation)) if hasattr(option, "model_fields"))
    return list(schema.model_fields)


def validate(schema: type[Schema], raw: Any, section: str = "") -> Schema:
    try:
        return schema.model_validate(raw)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
    location = [str(part) for part in error["loc"]]
    names = [section] * bool(section) + [part for part in location if part.isidentifier()]
    if error["type"] == "extra_forbidden":
        place = f"[{'.'.join(names[:-1])}]" if len(location) > 1 or section else "the config"
        raise InputError(unknown_key_message(location[-1], _keys(schema, location[:-1]), place))
    if error["type"] == "missing":
        raise InputError(f"The config needs {'.'.join(names)}. See docs/config.md.")
    found = "" if isinstance(error["input"], dict) else f" = {str(error['input'])[:60]}"
    raise InputError(f"{'.'.join(names)}{found}: {error['msg'].removeprefix('Value error, ')}.")


def strict_json(value: Any) -> Any:
    """JSON has no infinities: inf becomes "inf", and -inf, the logarithm of zero, null."""
    if isinstance(value, Mapping):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "inf" if value > 0 else None
    return str(value) if isinstance(value, Path) else value
