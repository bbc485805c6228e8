"""What a model needs in memory, from its header alone. The formulas follow llama.cpp's own allocations."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from appliance.core.runtime import Runtime
from appliance.gguf.header import Header, Tensor, tensor_bytes
from appliance.gguf.skeleton import Skeleton, skeleton_of

BATCH_TOKENS = 512
EXPERTS_PATTERN = "ffn_(up|down|gate|gate_up)_(ch|)exps"  # what llama.cpp's --n-cpu-moe moves
BITS_PER_WEIGHT = {
    "Q8_0": 8.5,
    "Q6_K": 6.6,
    "Q5_K_M": 5.7,
    "Q4_K_M": 4.9,
    "Q3_K_M": 3.9,
    "Q2_K": 3.0,
    "IQ2_M": 2.7,
    "IQ2_XS": 2.4,
}
_N_CTX_PADDING = 256
_MOST_LAYERS = 1024
_MASK_BYTES, _FLOAT_BYTES = 2, 4
# Every nth layer has full attention, where the header does not list the sliding ones.
_WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gpt-oss": 2, "cohere2": 4, "olmo2": 4, "exaone4": 4}


@dataclass(frozen=True)
class ContextParams:
    """Describes one llama.cpp context, to the memory formulas and to llama.cpp itself."""

    slots: int  # n_seq_max: the sequences that it holds at once
    n_ctx: int  # the tokens in its KV cache, over all sequences
    runtime: Runtime

    @property
    def swa_full(self) -> bool:
        """Whether sliding-window layers keep all tokens. A fork may need those that left its parent's window."""
        return self.slots > 1


@dataclass(frozen=True)
class Layer:
    weight_bytes: int
    kv_values: int = 0  # the numbers in one token's keys and values
    state_bytes: int = 0  # recurrent state, for each sequence
    window: int = 0
    experts: tuple[tuple[str, int], ...] = ()  # the expert tensors among the weights, with their bytes
    largest_bytes: int = 0  # of one tensor

    @property
    def expert_bytes(self) -> int:
        return sum(size for _, size in self.experts)

    def scaled(self, scale: float) -> "Layer":
        experts = tuple((name, int(size * scale)) for name, size in self.experts)
        weights, largest = int(self.weight_bytes * scale), int(self.largest_bytes * scale)
        return replace(self, weight_bytes=weights, largest_bytes=largest, experts=experts)

    def cache_bytes(self, params: ContextParams) -> int:
        return self.kv_bytes(params) + self.state_bytes * params.slots

    def kv_bytes(self, params: ContextParams) -> int:
        return int(self.kv_values * self.cached_tokens(params) * params.runtime.cache_bits / 8)

    def cached_tokens(self, params: ContextParams) -> int:
        sliding = self.window and not params.swa_full
        n_ctx = min(params.n_ctx, self.window + BATCH_TOKENS) if sliding else params.n_ctx
        return n_ctx + -n_ctx % _N_CTX_PADDING


@dataclass(frozen=True)
class Shape:
    layers: tuple[Layer, ...]  # the last is the output layer, as llama.cpp counts them
    input_bytes: int  # the embeddings, which stay in RAM
    file_bytes: int  # of all tensors; tied embeddings count once
    parameters: int
    expert_share: float  # of the experts that one token uses
    vocabulary: int
    activation_floats: int  # for each token of a batch
    trained_context: int
    skeleton: Skeleton | None = field(default=None, repr=False)  # None: the shape is only an estimate

    def compute_bytes(self, params: ContextParams) -> int:
        """Returns the size of the compute buffer, which each device that computes needs."""
        tokens = BATCH_TOKENS + -BATCH_TOKENS % params.slots
        # One mask for the layers with a window, and one for those without.
        attended = sum({layer.window: layer.cached_tokens(params) for layer in self.layers if layer.kv_values}.values())
        masks = attended * (tokens * _MASK_BYTES + params.slots * _FLOAT_BYTES)
        logits = params.slots * self.vocabulary * _FLOAT_BYTES
        return masks + max(tokens * self.activation_floats * _FLOAT_BYTES, logits) + logits

    def op_offload_bytes(self, params: ContextParams, *, whole_layers: bool) -> int:
        """A GPU that computes large batches for the CPU holds a copy of one tensor, or of one layer's cache."""
        blocks = self.layers[:-1]
        caches = [layer.kv_bytes(params) for layer in blocks] if whole_layers else []
        return max([*caches, *(layer.largest_bytes for layer in blocks)], default=0)

    def bytes_in_one_memory(self, params: ContextParams) -> int:
        return self.file_bytes + sum(layer.cache_bytes(params) for layer in self.layers) + self.compute_bytes(params)

    def requantized(self, bits_per_weight: float) -> "Shape":
        """Estimates the shape of another quant of the same model."""
        file_bytes = int(self.parameters * bits_per_weight / 8)
        scale = file_bytes / self.file_bytes
        layers, input_bytes = tuple(layer.scaled(scale) for layer in self.layers), round(self.input_bytes * scale)
        return replace(self, layers=layers, input_bytes=input_bytes, file_bytes=file_bytes, skeleton=None)


def usual_shape(parameters: float, bits_per_weight: float, active_parameters: float | None = None) -> Shape:
    """Estimates the shape of a model whose header cannot be had, from proportions that are common today."""
    count = round(min(max((parameters / 2e5) ** (1 / 3), 24), 80))
    file_bytes = round(parameters * bits_per_weight / 8)
    ends_bytes, width = file_bytes // 25, round(math.sqrt(parameters / count / 13))
    block_bytes = (file_bytes - 2 * ends_bytes) // count
    block = Layer(block_bytes, kv_values=width // 4, largest_bytes=block_bytes // 4)
    # About half of what a token reads in a mixture is experts.
    read = min(active_parameters or parameters, parameters) / parameters / 2
    expert_bytes = round(block_bytes * (1 - read)) if active_parameters else 0
    blocks = [block] * count
    if expert_bytes:
        blocks = [replace(block, experts=((f"blk.{n}.ffn_up_exps", expert_bytes),)) for n in range(count)]
    layers, share = (*blocks, Layer(ends_bytes)), read / (1 - read)
    return Shape(layers, ends_bytes, file_bytes, round(parameters), share, 150_000, 16 * width, 131_072)


def shape_of(headers: Sequence[Header]) -> Shape:
    """Takes the headers of all of a model's shards."""
    sizes = _Sizes(headers[0])
    tensors = [tensor for header in headers for tensor in header.tensors]
    by_part: dict[str, list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        end = "input" if "token_embd" in tensor.name else "output"
        by_part[tensor.name.split(".")[1] if tensor.name.startswith("blk.") else end].append(tensor)
    tied = not any(tensor.name == "output.weight" for tensor in by_part["output"])
    output = by_part["output"] + [t for t in by_part["input"] if tied and t.name == "token_embd.weight"]
    count = min(sizes.of("block_count"), len(by_part) + sizes.of("nextn_predict_layers"), _MOST_LAYERS)
    # Multi-token prediction layers are not loaded, but llama.cpp counts them among those that it offloads.
    loaded = sizes.of("block_count") - sizes.of("nextn_predict_layers")
    layers = [_layer(sizes, n, by_part[str(n)]) if n < loaded else Layer(0) for n in range(count)]
    vocabulary = next((t.shape[-1] for t in by_part["input"] if t.name == "token_embd.weight" and t.shape), 0)
    used = sizes.of("expert_used_count")
    widest = max(sizes.of("feed_forward_length"), used * sizes.of("expert_feed_forward_length"))
    return Shape(
        layers=(*layers, Layer(_bytes(output))),
        input_bytes=_bytes(by_part["input"]),
        file_bytes=max(_bytes(tensors), 1),
        parameters=sum(header.parameters for header in headers),
        expert_share=min(used / max(sizes.of("expert_count"), 1), 1),
        vocabulary=vocabulary,
        activation_floats=3 * widest + (5 + 2 * used) * sizes.of("embedding_length"),
        trained_context=sizes.of("context_length") or 4096,
        skeleton=skeleton_of(headers, vocabulary),
    )


def _bytes(tensors: Sequence[Tensor]) -> int:
    """A type newer than our table counts as a byte a weight."""
    return sum(tensor_bytes(tensor) or math.prod(tensor.shape) for tensor in tensors)


class _Sizes:
    def __init__(self, header: Header) -> None:
        self.header = header

    def per_layer(self, name: str) -> tuple[int, ...]:
        return self.header.numbers(f"{self.header.architecture}.{name}")

    def of(self, name: str, layer: int = 0) -> int:
        values = self.per_layer(name)
        return max(0, values[layer % len(values)]) if values else 0


def _layer(sizes: _Sizes, number: int, tensors: list[Tensor]) -> Layer:
    experts: Counter[str] = Counter()
    for tensor in tensors:
        if found := re.match(rf"blk\.\d+\.{EXPERTS_PATTERN}", tensor.name):
            experts[found[0]] += _bytes([tensor])  # with its bias and its scales
    largest = max((_bytes([tensor]) for tensor in tensors), default=0)
    weights = Layer(_bytes(tensors), experts=tuple(sorted(experts.items())), largest_bytes=largest)
    kinds = {tensor.name.split(".")[2] for tensor in tensors if tensor.name.count(".") > 1}
    recurrent = any(kind.startswith("ssm_") for kind in kinds)
    state = 0
    if recurrent:
        inner, size = sizes.of("ssm.inner_size"), sizes.of("ssm.state_size")
        history = max(sizes.of("ssm.conv_kernel") - 1, 0) * (inner + 2 * sizes.of("ssm.group_count") * size)
        state = (history + size * inner) * _FLOAT_BYTES
    attends = bool(kinds & {"attn_k", "attn_kv_a_mqa"}) or ("attn_qkv" in kinds and not recurrent)
    borrows = number >= sizes.of("block_count") - sizes.of("attention.shared_kv_layers")
    if not attends or borrows:
        return replace(weights, state_bytes=state)
    window = _window(sizes, number)
    if latent := sizes.of("attention.kv_lora_rank"):
        floats = latent + sizes.of("rope.dimension_count")
    else:
        heads = sizes.of("attention.head_count", number) or 1
        floats = (sizes.of("attention.head_count_kv", number) or heads) * sum(
            (window and sizes.of(f"attention.{part}_length_swa"))
            or sizes.of(f"attention.{part}_length")
            or sizes.of("embedding_length") // heads
            for part in ("key", "value")
        )
    return replace(weights, kv_values=floats, state_bytes=state, window=window)


def _window(sizes: _Sizes, number: int) -> int:
    """Returns the layer's sliding window, or 0. An unknown pattern counts as full attention, to be safe."""
    pattern = sizes.per_layer("attention.sliding_window_pattern")
    if len(pattern) > 1:
        slides = bool(pattern[number % len(pattern)])
    else:
        period = pattern[0] if pattern and pattern[0] > 0 else _WINDOW_PERIODS.get(sizes.header.architecture, 1)
        slides = number % period < period - 1
    return sizes.of("attention.sliding_window") if slides else 0
