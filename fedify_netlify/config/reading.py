"""From the YAML file to a checked config."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from fedify_netlify.config.defaults import with_defaults
from fedify_netlify.config.refusals import contradictions
from fedify_netlify.config.shapes import PlacedFlaw, shape_flaws, validator_of
from fedify_netlify.config.yaml_nodes import MAX_BYTES, Place, YamlError, parse_yaml
from fedify_netlify.config.yaml_values import YamlValues
from fedify_netlify.errors import ConfigError, ConfigProblem
from fedify_netlify.generated.models.config import SiteConfig
from fedify_netlify.payloads.json_schemas import own_schema
from fedify_netlify.text.hints import Flaw, KeyPath, dotted


@dataclass(frozen=True)
class Document:
    """A config of the right shape, and where its values stand in the file."""

    file: Path
    config: SiteConfig
    places: Mapping[KeyPath, Place]

    def locate(self, flaws: Iterable[Flaw]) -> list[ConfigProblem]:
        """A flaw about a default is shown at the section that leaves it out."""
        return _problems(self.file, ((self._place(path), path, text) for path, text in flaws))

    def _place(self, path: KeyPath) -> Place:
        return self.places[path] if path in self.places else self._place(path[:-1])


def read_config(file: Path) -> SiteConfig:
    """Raises ConfigError with every mistake that it finds."""
    document = read_document(file)
    if problems := document.locate(contradictions(document.config)):
        raise ConfigError(problems=problems)
    return document.config


def read_document(file: Path) -> Document:
    try:
        with file.open("rb") as stream:
            node = parse_yaml(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise ConfigError(f"Cannot read {file}: {error.strerror}.") from None
    except YamlError as error:
        raise ConfigError(problems=_problems(file, [(error.place, (), error.message)])) from None
    schema = own_schema("config")
    values = YamlValues(node, schema)
    if problems := _problems(file, shape_flaws(values, validator_of(schema))):
        raise ConfigError(problems=problems)
    places = {path: origin.place for path, origin in values.origins.items()}
    return Document(file, with_defaults(values.root), places)


def _problems(file: Path, flaws: Iterable[PlacedFlaw]) -> list[ConfigProblem]:
    """In the file's order. A mistake under an anchor is told once, however often it is used."""
    paths: dict[tuple[Place, str], KeyPath] = {}
    for place, path, message in flaws:
        paths.setdefault((place, message.rstrip()), path)
    return [
        ConfigProblem(str(file), *place, f"{dotted(path)}: {message}" if path else message)
        for (place, message), path in sorted(paths.items(), key=lambda item: item[0][0])
    ]
