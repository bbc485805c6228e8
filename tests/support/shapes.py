"""Sparse GGUF files with the dimensions of models that people really run.

The weights are holes, so a 60 GB file takes a few megabytes of disk. Dimensions are the publishers'; the mix of
tensor types approximates each quant. The vocabulary is made up, at the real size, with a ChatML template.
"""

import math
from functools import partial

import gguf
import numpy as np
from gguf import GGMLQuantizationType as T

from tests.support.tiny_models import CHATML, add_vocabulary


def attention(layers, width, heads, kv_heads, head):
    return {
        "block_count": layers,
        "context_length": 131072,
        "embedding_length": width,
        "attention.head_count": heads,
        "attention.head_count_kv": kv_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": 1e-6,
    }


def ends(width, vocabulary, embedding, output):
    tensors = {"token_embd": (embedding, width, vocabulary), "output_norm": (T.F32, width)}
    return tensors | ({"output": (output, width, vocabulary)} if output else {})


def norms(size, *names):
    return dict.fromkeys(names, (T.F32, size))


def feed_forward(width, inner, up, down, *experts, suffix=""):
    return {
        f"ffn_gate{suffix}": (up, width, inner, *experts),
        f"ffn_up{suffix}": (up, width, inner, *experts),
        f"ffn_down{suffix}": (down, inner, width, *experts),
    }


def next_token_layer(width, kind):
    return {"nextn.eh_proj": (kind, 2 * width, width)} | norms(width, "nextn.enorm", "nextn.hnorm")


def qwen_27b(most, some, output):
    """Hybrid: three recurrent layers to each of attention, and a last layer that predicts further tokens."""
    width, blocks = 5120, []
    for n in range(65):
        block = norms(width, "attn_norm", "post_attention_norm") | feed_forward(
            width, 17408, most, some if n % 2 else most
        )
        if n % 4 == 3 or n == 64:
            block |= {"attn_q": (most, width, 12288), "attn_k": (most, width, 1024), "attn_v": (some, width, 1024)}
            block |= {"attn_output": (most, 6144, width)} | norms(256, "attn_q_norm", "attn_k_norm")
        else:
            block |= {
                "attn_qkv": (some, width, 10240),
                "attn_gate": (most, width, 6144),
                "ssm_out": (most, 6144, width),
            }
            block |= {"ssm_conv1d": (T.F32, 4, 10240), "ssm_beta": (T.F32, width, 48), "ssm_alpha": (T.F32, width, 48)}
            block |= norms(48, "ssm_dt.bias", "ssm_a") | norms(128, "ssm_norm")
        blocks.append(block | (next_token_layer(width, most) if n == 64 else {}))
    settings = attention(65, width, 24, 4, 256) | {"feed_forward_length": 17408, "nextn_predict_layers": 1}
    settings |= {"rope.dimension_sections": [11, 11, 10, 0], "rope.dimension_count": 64, "ssm.conv_kernel": 4}
    settings |= {"ssm.inner_size": 6144, "ssm.state_size": 128, "ssm.time_step_rank": 48, "ssm.group_count": 16}
    return "qwen35", settings, ends(width, 248320, most, output), blocks


def gemma_31b():
    """Five sliding-window layers to each global one, with other head sizes, and tied embeddings."""
    width, kind, slides, blocks = 5376, T.Q4_0, [n % 6 != 5 for n in range(60)], []
    for sliding in slides:
        head, kv_heads = (256, 16) if sliding else (512, 4)
        block = norms(width, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm") | norms(
            1, "layer_output_scale"
        )
        block |= {"attn_q": (kind, width, 32 * head), "attn_k": (kind, width, kv_heads * head)}
        block |= {"attn_output": (kind, 32 * head, width)} | norms(head, "attn_q_norm", "attn_k_norm")
        block |= {"attn_v": (kind, width, kv_heads * head)} if sliding else {}
        blocks.append(block | feed_forward(width, 21504, kind, kind))
    settings = attention(60, width, 32, [16 if sliding else 4 for sliding in slides], 512) | {
        "feed_forward_length": 21504
    }
    settings |= {
        "attention.sliding_window": 1024,
        "attention.sliding_window_pattern": slides,
        "attention.shared_kv_layers": 0,
    }
    settings |= {
        "attention.key_length_swa": 256,
        "attention.value_length_swa": 256,
        "embedding_length_per_layer_input": 0,
    }
    settings |= {"final_logit_softcapping": 30.0, "rope.dimension_count": 512, "rope.dimension_count_swa": 256}
    return "gemma4", settings, ends(width, 262144, T.Q6_K, None) | norms(256, "rope_freqs"), blocks


def gpt_oss(layers, experts):
    """A mixture of experts, with a short sliding window on every other layer."""
    width = 2880
    block = norms(width, "attn_norm", "post_attention_norm", "attn_output.bias") | norms(64, "attn_sinks")
    for name, size in (("attn_q", 4096), ("attn_k", 512), ("attn_v", 512)):
        block |= {name: (T.Q8_0, width, size), f"{name}.bias": (T.F32, size)}
    block |= {"attn_output": (T.Q8_0, 4096, width), "ffn_gate_inp": (T.F32, width, experts)} | norms(
        experts, "ffn_gate_inp.bias"
    )
    block |= feed_forward(width, width, T.MXFP4, T.MXFP4, experts, suffix="_exps")
    block |= {f"ffn_{part}_exps.bias": (T.F32, width, experts) for part in ("gate", "up", "down")}
    settings = attention(layers, width, 64, 8, 64) | {"feed_forward_length": width, "expert_feed_forward_length": width}
    settings |= {"expert_count": experts, "expert_used_count": 4, "attention.sliding_window": 128}
    return "gpt-oss", settings, ends(width, 201088, T.Q8_0, T.Q8_0), [block] * layers


def qwen_30b_a3b():
    width, kind = 2048, T.Q4_K
    block = norms(width, "attn_norm", "ffn_norm") | norms(128, "attn_q_norm", "attn_k_norm")
    block |= {"attn_q": (kind, width, 4096), "attn_k": (kind, width, 512), "attn_v": (kind, width, 512)}
    block |= {"attn_output": (kind, 4096, width), "ffn_gate_inp": (T.F32, width, 128)}
    blocks = [block | feed_forward(width, 768, kind, T.Q6_K if n % 2 else kind, 128, suffix="_exps") for n in range(48)]
    settings = attention(48, width, 32, 4, 128) | {"feed_forward_length": 6144, "expert_feed_forward_length": 768}
    return (
        "qwen3moe",
        settings | {"expert_count": 128, "expert_used_count": 8},
        ends(width, 151936, kind, T.Q6_K),
        blocks,
    )


def glm_flash():
    """Latent attention, a dense first layer, and a shared expert."""
    width, kind, blocks = 2048, T.Q4_K, []
    for n in range(47):
        block = norms(width, "attn_norm", "ffn_norm") | norms(768, "attn_q_a_norm") | norms(512, "attn_kv_a_norm")
        block |= {"attn_q_a": (kind, width, 768), "attn_q_b": (kind, 768, 5120), "attn_kv_a_mqa": (kind, width, 576)}
        block |= {
            "attn_k_b": (T.Q8_0, 192, 512, 20),
            "attn_v_b": (T.Q8_0, 512, 256, 20),
            "attn_output": (kind, 5120, width),
        }
        experts = {"ffn_gate_inp": (T.F32, width, 64)} | norms(64, "exp_probs_b.bias")
        experts |= feed_forward(width, 1536, kind, T.Q6_K if n % 2 else kind, 64, suffix="_exps")
        experts |= feed_forward(width, 1536, kind, kind, suffix="_shexp")
        blocks.append(block | (experts if n else feed_forward(width, 10240, kind, kind)))
    settings = attention(47, width, 20, 1, 576) | {"attention.value_length": 512, "feed_forward_length": 10240}
    settings |= {
        "expert_feed_forward_length": 1536,
        "expert_count": 64,
        "expert_used_count": 4,
        "expert_shared_count": 1,
    }
    settings |= {"leading_dense_block_count": 1, "rope.dimension_count": 64, "attention.q_lora_rank": 768}
    settings |= {"attention.kv_lora_rank": 512, "attention.key_length_mla": 256, "attention.value_length_mla": 256}
    return "deepseek2", settings, ends(width, 154880, kind, T.Q6_K), blocks


def small_mixture(quant):
    """No real model: a mixture of experts that is small enough to be run."""
    width, kind = 256, T[quant]
    block = norms(width, "attn_norm", "ffn_norm") | norms(64, "attn_q_norm", "attn_k_norm")
    block |= dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (kind, width, width))
    block |= {"ffn_gate_inp": (T.F32, width, 64)} | feed_forward(width, 512, kind, kind, 64, suffix="_exps")
    settings = attention(8, width, 4, 4, 64) | {"feed_forward_length": 512, "expert_feed_forward_length": 512}
    return (
        "qwen3moe",
        settings | {"expert_count": 64, "expert_used_count": 2},
        ends(width, 320, kind, kind),
        [block] * 8,
    )


MODELS = {
    "Qwen3.8-27B-Q3_K_M": partial(qwen_27b, T.Q3_K, T.Q4_K, T.Q6_K),
    "Qwen3.8-27B-Q4_K_M": partial(qwen_27b, T.Q4_K, T.Q6_K, T.Q6_K),
    "Qwen3.8-27B-Q5_K_M": partial(qwen_27b, T.Q5_K, T.Q8_0, T.Q6_K),
    "Qwen3.8-27B-Q6_K": partial(qwen_27b, T.Q6_K, T.Q8_0, T.Q8_0),
    "Qwen3.8-27B-Q8_0": partial(qwen_27b, T.Q8_0, T.Q8_0, T.Q8_0),
    "gemma-4-31B-Q4_0": gemma_31b,
    "gpt-oss-20b-MXFP4": partial(gpt_oss, 24, 32),
    "gpt-oss-120b-MXFP4": partial(gpt_oss, 36, 128),
    "Qwen3-30B-A3B-Q4_K_M": qwen_30b_a3b,
    "GLM-4.7-Flash-Q4_K_M": glm_flash,
}


def write(path, architecture, settings, tensors, blocks, vocabulary=None):
    """A smaller `vocabulary` is quicker to write, and serves where the file is only laid out and never loaded."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name(path.stem.rpartition("-")[0])
    for key, value in settings.items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)]
        add(f"{architecture}.{key}", value)
    add_vocabulary(writer, add_bos=True, size=vocabulary or tensors["token_embd"][2])
    writer.add_chat_template(CHATML)
    tensors, total = tensors | {f"blk.{n}.{name}": t for n, block in enumerate(blocks) for name, t in block.items()}, 0
    for name, (kind, *shape) in tensors.items():
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        size *= math.prod(shape) // weights
        writer.add_tensor_info(
            name if name.endswith((".bias", "ssm_a")) else f"{name}.weight", shape[::-1], np.float32, size, kind
        )
        total += size + -size % 32
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(-(-path.stat().st_size // 32) * 32 + total)
    return path
