"""Strict YAML parsing, YAML output, and setting values by dotted keys."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from tagrec_cli.support.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUE_COUNT = 200_000  # including keys, and with aliases expanded

# As in YAML 1.2: 1e-4 is a number, while no, 010 and 2024-01-01 are strings, and not a boolean, an
# octal number and a date.
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}

# A tab or no-break space in the indentation or after a key. Editors and web pages insert them, and
# they look like spaces.
_INVALID_WHITESPACE = re.compile(r"^[ -]*(?:\w+: *)?([\t\xa0])", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """A loader that resolves scalars by `_SCALAR_PATTERNS`."""

    yaml_implicit_resolvers: Any = {  # noqa: RUF012 - PyYAML's own attribute
        None: [
            (f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$"))
            for tag, pattern in _SCALAR_PATTERNS.items()
        ]
    }


class _Dumper(yaml.SafeDumper):
    """A dumper that writes no aliases, and quotes the strings that `_Loader` reads as floats."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(f"({_SCALAR_PATTERNS['float']})$"), None
)


def read_yaml(path: Path) -> Any:
    """Read and parse the YAML file at `path`, subject to the size limit."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes for a config.")
    return parse_yaml(content, str(path))


def parse_yaml(content: str | bytes, source_name: str) -> Any:
    """Parse the YAML document `content`, or raise an `InputError` that names `source_name`."""
    try:
        loader = _Loader(content)
        _reject_invalid_whitespace(loader.buffer, source_name)
        _reject_oversized_document(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _validate_nodes(root)
        return _copy_aliases(loader.construct_document(root))
    except yaml.MarkedYAMLError as error:
        location = source_name
        if error.problem_mark:
            location += f", line {error.problem_mark.line + 1}"
        message = f"{location}: {error.problem}."
        if "escape" in str(error.problem):
            message += " Put a path with backslashes in single quotes."
        raise InputError(message) from error
    except yaml.YAMLError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source_name} is not UTF-8 text ({cause}). Save it as UTF-8.") from error
    except RecursionError:
        raise InputError(f"{source_name} is nested more than {MAX_DEPTH} levels deep.") from None
    except (ValueError, KeyError) as error:  # an explicit tag on a value of another type
        raise InputError(f"{source_name}: {error}.") from error


def dump_yaml(content: Any) -> str:
    """Serialize `content` as YAML that `parse_yaml` reads back unchanged."""
    return yaml.dump(
        content,
        Dumper=_Dumper,
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=120,
    )


def expand_model_entry(entry: Any) -> Any:
    """Expand the shorthand `bpr` in `models` to `{model: bpr}`."""
    return {"model": entry} if isinstance(entry, str) else entry


def set_dotted_key(content: Any, dotted_key: str, value: Any) -> None:
    """Set `dotted_key` in the parsed YAML `content` to `value`, and create missing sections.

    Within a list, a segment of the key is a zero-based index, or a model's label or key.
    """
    *parent_segments, last_segment = dotted_key.split(".")
    container = content
    for segment in parent_segments:
        subscript = _resolve_segment(container, segment, dotted_key)
        if isinstance(container, dict) and container.get(subscript) is None:
            container[subscript] = {}
        if isinstance(container, list) and parent_segments[0] == "models":
            container[subscript] = expand_model_entry(container[subscript])
        container = container[subscript]
    container[_resolve_segment(container, last_segment, dotted_key)] = value


def _resolve_segment(container: Any, segment: str, dotted_key: str) -> Any:
    """Return the dict key or list index in `container` that `segment` of `dotted_key` selects."""
    if isinstance(container, dict):
        return segment
    if not isinstance(container, list):
        raise InputError(f"--set {dotted_key}: the parent of '{segment}' is not a mapping or list.")
    if segment.isdecimal() and int(segment) < len(container):
        return int(segment)
    entries = [expand_model_entry(entry) for entry in container]
    for key in ("label", "model"):
        matching_indices = [
            index
            for index, entry in enumerate(entries)
            if isinstance(entry, dict) and entry.get(key) == segment
        ]
        if len(matching_indices) == 1:
            return matching_indices[0]
    raise InputError(
        f"--set {dotted_key}: '{segment}' is neither an index below {len(container)} "
        "nor the label or key of exactly one model."
    )


def _reject_invalid_whitespace(text: str, source_name: str) -> None:
    if match := _INVALID_WHITESPACE.search(text):
        line_number = text.count("\n", 0, match.end()) + 1
        character_name = "a tab" if match[1] == "\t" else "a no-break space"
        raise InputError(
            f"{source_name}, line {line_number}: {character_name} is used where YAML needs spaces."
        )


def _reject_oversized_document(content: str | bytes) -> None:
    """Enforce the limits with libyaml's parser, which is many times faster than `_Loader`.

    Syntax errors are ignored here, and reported by `_Loader`.
    """
    depth = 0
    value_count = 0
    with suppress(yaml.scanner.ScannerError, yaml.parser.ParserError):
        for event in yaml.parse(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            value_count += isinstance(event, yaml.NodeEvent)
            _check_limits(depth - 1, value_count, event.start_mark)
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)


def _check_limits(depth: int, value_count: int, mark: Any) -> None:
    if depth > MAX_DEPTH or value_count > MAX_VALUE_COUNT:
        problem = f"a config may nest {MAX_DEPTH} levels deep and hold {MAX_VALUE_COUNT:,} values"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _validate_nodes(root: yaml.Node) -> None:
    """Enforce the limits with aliases expanded, and validate every mapping under `root`."""
    stack = [(root, 0)]
    value_count = 0
    while stack:
        node, depth = stack.pop()
        value_count += 1
        _check_limits(depth, value_count, node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            stack += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            _validate_mapping(node, is_root=depth == 0)
            value_count += len(node.value)
            stack += [(child, depth + 1) for _, child in node.value]


def _validate_mapping(mapping: yaml.MappingNode, is_root: bool) -> None:
    """Reject duplicate and non-scalar keys, and tag labels as strings, so that `1e-4` stays one."""
    seen_keys = set()
    for key, child in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise yaml.MarkedYAMLError(problem="a key is not a scalar", problem_mark=key.start_mark)
        if key.value in seen_keys:
            raise yaml.MarkedYAMLError(
                problem=f"the key '{key.value}' is repeated", problem_mark=key.start_mark
            )
        seen_keys.add(key.value)
        is_label = key.value == "label" or (is_root and key.value == "name")
        if is_label and isinstance(child, yaml.ScalarNode) and child.value:
            child.tag = "tag:yaml.org,2002:str"


def _copy_aliases(value: Any) -> Any:
    """Return `value` with each alias as a separate copy, so that an override changes only one."""
    if isinstance(value, dict):
        return {key: _copy_aliases(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_copy_aliases(child) for child in value]
    return value
