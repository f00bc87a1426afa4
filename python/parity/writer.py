"""Writes one process's trace file."""

import json
import threading
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import numpy.typing as npt

from parity.boxes import Shape
from parity.format import CALL, CURVE, MAX_DIMENSIONS, PIECE, VERSION, element_type
from parity.hashing import hash_of
from parity.records import Call, Piece

_ROWS_PER_CHUNK = 256
_VALUES_PER_CHUNK = 32768


def _padded(shape: Shape) -> Shape:
    return shape + (0,) * (MAX_DIMENSIONS - len(shape))


class _Column:
    """A dataset that grows. h5py's low-level calls are faster, and can write bf16 as it is."""

    def __init__(
        self, file: h5py.File, name: str, dtype: np.dtype[Any] | h5py.h5t.TypeID, chunk: int
    ) -> None:
        in_numpy = isinstance(dtype, np.dtype)
        stored = h5py.h5t.py_create(dtype, logical=True) if in_numpy else dtype
        self._in_memory = h5py.h5t.py_create(dtype) if in_numpy else dtype
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk((chunk,))
        properties.set_obj_track_times(False)  # so that equal runs give equal files
        space = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
        self._dataset = h5py.h5d.create(file.id, name.encode(), stored, space, properties)
        self._size = 0

    def append(self, elements: npt.NDArray[Any]) -> int:
        """Returns the position of the first."""
        first, count = self._size, elements.size
        if count:
            self._dataset.set_extent((first + count,))
            space = self._dataset.get_space()
            space.select_hyperslab((first,), (count,))
            memory = h5py.h5s.create_simple((count,))
            self._dataset.write(memory, space, elements.ravel(), self._in_memory)
            self._size += count
        return first


class _Table:
    def __init__(self, file: h5py.File, name: str, row: np.dtype[Any]) -> None:
        self._column = _Column(file, name, row, _ROWS_PER_CHUNK)
        self._row = row
        self.pending: list[Any] = []

    def write_pending(self) -> None:
        self._column.append(np.array(self.pending, self._row))
        self.pending.clear()


class Writer:
    """Calls may come from any thread, such as autograd's or a communication hook's."""

    def __init__(self, folder: Path, rank: int, ranks: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # Later file versions are marked as in use, and cannot be opened after their writer dies.
        # Cluster file systems often have no locks.
        self._file = h5py.File(
            folder / f"rank{rank}.h5", "w", libver="earliest", locking=False, rdcc_nbytes=0
        )
        self._file.attrs.update(
            parity_trace_format=VERSION, producer="pytorch", ranks=ranks, layout="{}"
        )
        self._rank = rank
        self._lock = threading.RLock()
        self._interned: dict[str, int] = {}
        self._strings = _Table(self._file, "strings", h5py.string_dtype())
        self._pieces = _Table(self._file, "pieces", PIECE)
        self._calls = _Table(self._file, "calls", CALL)
        self._curves = _Table(self._file, "curves", CURVE)
        self._values: dict[str, _Column] = {}
        self._file.flush()

    def set_layout(self, **layout: str) -> None:
        with self._lock:
            self._file.attrs["layout"] = json.dumps(layout)
            self._file.flush()

    def add_piece(
        self, step: int, kind: str, name: str, place: int, piece: Piece, *, with_values: bool
    ) -> None:
        box = piece.box
        with self._lock:
            row = {
                "step": step,
                "kind": self._text(kind),
                "name": self._text(name),
                "occurrence": 0,
                "place": place,
                "rank": self._rank,
                "term": piece.term,
                "terms": piece.terms,
                "dtype": self._text(piece.dtype),
                "ndim": len(box.extent),
                "global_shape": _padded(box.global_shape),
                "offset": _padded(box.offset),
                "extent": _padded(box.extent),
                "hash": hash_of(piece.bits, box),
                "position": self._store(piece) if with_values else -1,
            }
            self._pieces.pending.append(tuple(row.values()))

    def add_call(self, step: int, call: Call) -> None:
        """The row is in the file on return, because the call may abort the process."""
        with self._lock:
            row = {
                "step": step,
                "rank": self._rank,
                "site": self._text(f"c10d/{call.kind}"),
                "kind": self._text(call.kind),
                "reduction": self._text(call.reduction),
                "group": self._text(call.group),
                "members": self._text(",".join(map(str, call.members))),
                "peer": call.peer,
                "direction": self._text("none"),
                "stage": -1,
                "microbatch": -1,
                "dtype": self._text(call.dtype),
                "ndim": len(call.shape),
                "shape": _padded(call.shape),
            }
            self._calls.pending.append(tuple(row.values()))
            self.flush()

    def add_metric(self, step: int, metric: str, value: float) -> None:
        with self._lock:
            self._curves.pending.append((step, self._rank, self._text(metric), value))

    def flush(self) -> None:
        with self._lock:
            # What a row points to goes first, in case the process is killed in between.
            for table in (self._strings, self._pieces, self._calls, self._curves):
                if table.pending:
                    table.write_pending()
                    self._file.flush()

    def close(self, *, complete: bool) -> None:
        with self._lock:
            self.flush()
            if complete:
                self._file.attrs["complete"] = 1
            self._file.close()

    def _text(self, text: str) -> int:
        if text not in self._interned:
            self._interned[text] = len(self._interned)
            self._strings.pending.append(text)
        return self._interned[text]

    def _store(self, piece: Piece) -> int:
        if piece.dtype not in self._values:
            self._values[piece.dtype] = _Column(
                self._file, f"values_{piece.dtype}", element_type(piece.dtype), _VALUES_PER_CHUNK
            )
        return self._values[piece.dtype].append(piece.bits)
