"""JSON lines, and JSON lists of records such as Label Studio's exports."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pcam.errors import UserError
from pcam.inputs.grid import Grid, Record, cell_text, check_size

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_NOT_SPACE = re.compile(r"\S")


def read_json_table(path: Path, text: str) -> Grid:
    places: dict[str, int] = {}
    records: list[Record] = []
    try:
        for number, record in enumerate(_records(text), start=1):
            if not isinstance(record, dict) or isinstance(record.get("images"), list):
                raise UserError(
                    f"{path} is not a list of records, one for each image. Write each as "
                    '{"path": "a.jpg", "label": "cat"}.'
                )
            found = {places.setdefault(k, len(places)): v for k, v in _cells(_of_task(record))}
            check_size(path, rows=number, cells=number * len(places))
            records.append((number, [found.get(at, "") for at in range(len(places))]))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON "
            f"({error.msg}). Mend it, or export it again."
        ) from None
    except (RecursionError, ValueError):
        raise UserError(f"{path} has a value that is too deep or too long. Remove it.") from None
    return Grid([record for record in records if any(record[1])], list(places), "record")


def _records(text: str) -> Iterator[object]:
    """Tools write lines into `.json`, and people a list into `.jsonl`, so each may hold either."""
    decoder, end = json.JSONDecoder(), 0
    while start := _NOT_SPACE.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        match value:
            case {"labels": dict(labels)} if value.keys() <= {"classes", "labels"}:  # FiftyOne's
                classes = value.get("classes")
                names = classes if isinstance(classes, list) else []
                for image, label in labels.items():
                    yield {"image": image, "label": _class_name(label, names)}
            case _:
                yield from value if isinstance(value, list) else [value]


def _class_name(label: object, names: list[object]) -> object:
    match label:
        case {"label": inner}:
            return _class_name(inner, names)
        case list():
            return [_class_name(each, names) for each in label]
    place = str(label).removesuffix(".0")
    is_place = place.isdecimal() and int(place) < len(names)
    return (
        names[int(place)] if is_place and not (isinstance(label, str) and label in names) else label
    )


def _cells(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if isinstance(value, dict) and value.keys() == {"choices"}:  # Label Studio's, if several
            yield prefix + key, cell_text(value["choices"])
        elif isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        elif not (isinstance(value, list) and any(isinstance(v, dict | list) for v in value)):
            yield prefix + key, cell_text(value)


def _of_task(record: dict[str, Any]) -> dict[str, Any]:
    """A task of Label Studio's full export, as its data and its annotators' choices."""
    match record:
        case {"data": dict(data), "annotations": list(annotations)}:
            chosen: dict[str, list[object]] = {}
            for name, choice in (pair for each in annotations for pair in _choices(each)):
                if choice not in chosen.setdefault(name, []):
                    chosen[name].append(choice)
            return data | chosen
    return record


def _choices(annotation: object) -> Iterator[tuple[str, object]]:
    match annotation:
        case {"was_cancelled": True}:
            return
        case {"result": list(results)}:
            for result in results:
                match result:
                    case {"from_name": str(name), "value": {"choices": list(choices)}}:
                        yield from ((name, choice) for choice in choices)
