"""Tells from their weights whether two files are quants of one checkpoint.

Norms and biases stay F32 in every quant, and a full fine-tune changes them. A merged adapter leaves them alone, so
rows of some matrices are compared too. A change that is smaller than the coarser file's rounding cannot be seen.
"""

import math
import statistics
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
from gguf import GGMLQuantizationType, dequantize
from numpy.typing import NDArray

from appliance.gguf.header import Tensor, read_model_headers, tensor_bytes

Values = NDArray[np.float32]

_VECTOR_VALUES, _MATRIX_VALUES = 4096, 32_768  # read from the start of each
_TRIAL_MATRICES = 5  # enough to tell that two files are unrelated
_BLOCK = 32
# Rounding to b bits leaves an error of about this share of a block's largest weight, over 2**b.
_ERROR_SCALE = 0.83
_FLOAT_ERROR = 0.002  # of BF16, which a checkpoint may have passed through
# Below 8 bits, an importance matrix allows much larger errors in unimportant weights.
_PLAIN_SLACK, _WEIGHTED_SLACK = 1.5, 3.0
_UNRELATED = 0.3  # the relative difference beyond rounding; unrelated weights differ by 1.4


class Relation(Enum):
    UNRELATED = auto()
    FINE_TUNED = auto()  # the F32 tensors differ
    CHANGED = auto()  # only matrices differ: a merged adapter, or a file quantized from a coarser one
    SAME = auto()  # within the rounding error


class WeightSample:
    """Reads a few megabytes of a model's files, and only when it is compared with one of its shape."""

    def __init__(self, paths: Sequence[Path]) -> None:
        first, *_ = headers = read_model_headers(paths)
        blocks, mtp_layers = (
            first.number(f"{first.architecture}.{key}") or 0 for key in ("block_count", "nextn_predict_layers")
        )
        self._layers = blocks - mtp_layers  # publishers may leave out the multi-token prediction layers
        self._architecture = first.architecture
        self._places = {
            tensor.name: (tensor, path, header.data_start + tensor.offset)
            for path, header in zip(paths, headers, strict=True)
            for tensor in header.tensors
        }

    def relation_to(self, other: "WeightSample") -> Relation:
        common = self._places.keys() & other._places.keys()
        if (self._architecture, self._layers) != (other._architecture, other._layers) or any(
            self._places[name][0].shape != other._places[name][0].shape for name in common if name.startswith("blk.")
        ):
            return Relation.UNRELATED
        names = [name for name in self._matrices if name in other._matrices]
        gaps = (_gap(self._matrices[name], other._matrices[name]) for name in names)
        first = list(islice(gaps, _TRIAL_MATRICES))
        if first and statistics.median(gap - allowed for gap, allowed in first) > _UNRELATED:
            return Relation.UNRELATED
        if not _agree([(mine, other._vectors[name]) for name, mine in self._vectors.items() if name in other._vectors]):
            return Relation.FINE_TUNED
        return Relation.SAME if all(gap <= allowed for gap, allowed in (*first, *gaps)) else Relation.CHANGED

    @cached_property
    def _vectors(self) -> dict[str, Values]:
        return {
            name: values
            for name, (tensor, _, _) in self._places.items()
            if tensor.type_code == GGMLQuantizationType.F32 and len(tensor.shape) == 1 and "rope" not in name
            if (values := self._read(name, _VECTOR_VALUES)) is not None
        }

    @cached_property
    def _matrices(self) -> dict[str, tuple[Values, float]]:
        """Holds values and bits per weight. It takes adjacent layers, since hybrid models alternate their kinds."""
        middle = self._layers // 2
        starts = tuple(f"blk.{number}." for number in {0, *range(middle - 2, middle + 2), self._layers - 1})
        return {
            name: (values, 8 * (tensor_bytes(tensor) or 0) / tensor.parameters)
            for name, (tensor, _, _) in self._places.items()
            if name.startswith(starts) and len(tensor.shape) > 1
            if (values := self._read(name, _MATRIX_VALUES)) is not None
        }

    def _read(self, name: str, count: int) -> Values | None:
        """Returns None for a type that the gguf package cannot decode."""
        tensor, path, start = self._places[name]
        if not (size := tensor_bytes(Tensor(name, (min(count, tensor.parameters),), tensor.type_code, 0))):
            return None
        try:
            with np.errstate(all="ignore"):
                raw = np.fromfile(path, np.uint8, size, offset=start)
                return np.asarray(dequantize(raw, GGMLQuantizationType(tensor.type_code)), np.float32)
        except (NotImplementedError, ValueError):
            return None


def _agree(pairs: list[tuple[Values, Values]]) -> bool:
    """Compares at 16 bits, since one publisher may have saved the checkpoint again in F16 or BF16."""

    def as_f16(values: Values) -> NDArray[np.float16]:
        with np.errstate(over="ignore"):
            return values.astype(np.float16)

    def as_bf16(values: Values) -> NDArray[np.uint32]:
        bits = values.view(np.uint32)
        return np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint32)

    return any(all(rounded(a).tobytes() == rounded(b).tobytes() for a, b in pairs) for rounded in (as_f16, as_bf16))


def _gap(first: tuple[Values, float], second: tuple[Values, float]) -> tuple[float, float]:
    """Returns the relative RMS difference of two samples, and the largest that rounding could explain."""
    count = min(len(first[0]), len(second[0])) // _BLOCK * _BLOCK
    (coarse, coarse_bits), (fine, fine_bits) = sorted((first, second), key=lambda sample: sample[1])
    coarse, fine = coarse[:count], fine[:count]
    # A damaged quant must still count as a quant, so that its divergence is measured and shows the damage.
    if not (np.isfinite(coarse).all() and np.isfinite(fine).all() and fine.any()):
        return 0, 0
    size, peaks = _rms(fine), _rms(np.abs(fine).reshape(-1, _BLOCK).max(axis=1))
    errors = [max(_ERROR_SCALE * peaks / size / 2**bits, _FLOAT_ERROR) for bits in (coarse_bits, fine_bits)]
    return _rms(fine - coarse) / size, math.hypot(*errors) * (_PLAIN_SLACK if coarse_bits >= 8 else _WEIGHTED_SLACK)


def _rms(values: Values) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))
