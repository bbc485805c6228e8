"""Headers with the dimensions of well-known models, and no weights behind them."""

from gguf import GGMLQuantizationType as Type

from appliance.store.header import Header, SkippedArray, Tensor
from appliance.store.shape import shape_of


def _shape(architecture, quant, vocabulary, width, feed_forward, mixers, *, tied=False, **metadata):
    """`mixers` holds each layer's attention or recurrent matrices, by name."""
    matrices = {"token_embd": (width, vocabulary), **({} if tied else {"output": (width, vocabulary)})}
    for number, mixer in enumerate(mixers):
        own = {**mixer, **dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down"), feed_forward)}
        matrices |= {f"blk.{number}.{name}": (width, rows) for name, rows in own.items()}
    sizes = {"block_count": len(mixers), "embedding_length": width, "feed_forward_length": feed_forward, **metadata}
    values = {
        f"{architecture}.{key.replace('__', '.')}": SkippedArray(0, 0, 0, value) if isinstance(value, tuple) else value
        for key, value in {**sizes, "context_length": 131072}.items()
    }
    tensors = [Tensor(f"{name}.weight", shape, Type[quant].value, 0) for name, shape in matrices.items()]
    return shape_of([Header({"general.architecture": architecture, **values}, tensors, 0)])


def _attention(query, key):
    return {"attn_q": query, "attn_k": key, "attn_v": key, "attn_output": query}


def llama_8b(quant):
    heads = {"attention__head_count": 32, "attention__head_count_kv": 8}
    return _shape("llama", quant, 128256, 4096, 14336, [_attention(4096, 1024)] * 32, **heads)


def llama_70b(quant):
    heads = {"attention__head_count": 64, "attention__head_count_kv": 8}
    return _shape("llama", quant, 128256, 8192, 28672, [_attention(8192, 1024)] * 80, **heads)


def gemma_27b(quant):
    """Five layers in six have a sliding window."""
    attention = {"head_count": 32, "head_count_kv": 16, "key_length": 128, "value_length": 128, "sliding_window": 1024}
    sizes = {f"attention__{key}": value for key, value in attention.items()}
    return _shape("gemma3", quant, 262144, 5376, 21504, [_attention(4096, 2048)] * 62, tied=True, **sizes)


def qwen_27b(quant):
    """Three layers in four are recurrent."""
    recurrent = {"attn_qkv": 10240, "attn_gate": 6144, "ssm_out": 6144}
    sizes = {
        f"attention__{key}": n
        for key, n in {"head_count": 24, "head_count_kv": 4, "key_length": 256, "value_length": 256}.items()
    }
    sizes |= {
        f"ssm__{key}": n
        for key, n in {"conv_kernel": 4, "inner_size": 6144, "state_size": 128, "group_count": 16}.items()
    }
    mixers = [recurrent, recurrent, recurrent, {**_attention(6144, 1024), "attn_q": 12288}] * 16
    return _shape("qwen35", quant, 248320, 5120, 17408, mixers, **sizes)
