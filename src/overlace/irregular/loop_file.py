"""A user's loop over a matrix's rows, described in TOML."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from overlace.errors import OverlaceError
from overlace.formats.base import reading
from overlace.irregular.loop import NestedLoop
from overlace.irregular.problem import Problem, columns_of, real_vector_for, weights_of

_MOST_BYTES = 1 << 20


class _LoopFile(msgspec.Struct, forbid_unknown_fields=True):
    body: str
    combine: str = "sum"
    result: str = "float64"
    when: str | None = None
    finish: str | None = None


def problem_in_file(path: Path, matrix: Any, vector: Any) -> Problem:
    """Its code can name columns, weights and x, and writes results."""
    with reading(path) as source:
        if len(source.head) >= _MOST_BYTES:
            raise OverlaceError(f"{path} is too large for a loop: the limit is 1 MiB.")
        try:
            described = msgspec.convert(tomllib.loads(source.head_text), _LoopFile)
        except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
            raise OverlaceError(
                f"{path} does not describe a loop: {error}. It needs the text body, and may have "
                f"{', '.join(_LoopFile.__struct_fields__[1:])}."
            ) from error

    def restart(vector: Any = None) -> dict[str, Any]:
        return {"x": real_vector_for(vector, matrix, "float64")}

    arrays = {"columns": columns_of(matrix), "weights": weights_of(matrix), **restart(vector)}
    fields = msgspec.structs.asdict(described)
    try:
        loop = NestedLoop(
            name=path.stem, offsets=matrix.indptr, arrays=arrays, writes=("results",), **fields
        )
    except OverlaceError as error:
        raise OverlaceError(f"{path}: {error}") from error
    return Problem(loop=loop, restart=restart)
