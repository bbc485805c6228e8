"""Real GGUF files of a few hundred kilobytes, with random weights and a byte-level vocabulary."""

import gguf
import numpy as np

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
WIDTH, HEADS, KV_HEADS, HEAD, FEED_FORWARD, LAYERS = 64, 2, 1, 32, 128, 4
FIRST_BYTE = 7  # its token
ARCHITECTURES = {"dense": "llama", "sliding-window": "gemma3", "hybrid": "qwen35"}


def write_tiny_model(
    path,
    kind="dense",
    *,
    seed=0,
    template=CHATML,
    name="tiny",
    add_bos=True,
    context=4096,
    split=0,
    edit=None,
    **tokens,
):
    """`edit` may change the tensors, a dict by name, before they are written. `tokens` go to `add_vocabulary`."""
    writer = gguf.GGUFWriter(path, ARCHITECTURES[kind], split_max_tensors=split)
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(LAYERS)
    writer.add_context_length(context)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(FEED_FORWARD)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    if kind == "sliding-window":
        writer.add_sliding_window(16)
        writer.add_sliding_window_pattern(2)
    if kind == "hybrid":
        writer.add_rope_dimension_count(HEAD)
        writer.add_rope_dimension_sections([6, 5, 5, 0])
        writer.add_ssm_conv_kernel(4)
        writer.add_ssm_inner_size(64)
        writer.add_ssm_state_size(32)
        writer.add_ssm_time_step_rank(2)
        writer.add_ssm_group_count(1)
    size = add_vocabulary(writer, add_bos, **tokens)
    if template:
        writer.add_chat_template(template)
    random = np.random.default_rng(seed)
    tensors = {name: _weights(name, shape, random) for name, shape in _shapes(kind, size)}
    _balance_options(tensors["output.weight"])
    if edit:
        edit(tensors)
    for tensor_name, tensor in tensors.items():
        writer.add_tensor(tensor_name, tensor)
    save(writer)
    return path


def save(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_vocabulary(writer, add_bos, size=0, *, markers=(), suppressed=(), add_space=True):
    """`markers` become control tokens. `suppressed` are token numbers."""
    kinds = gguf.TokenType
    tokens = [
        ("<unk>", kinds.UNKNOWN),
        *((text, kinds.CONTROL) for text in ("<s>", "</s>", "<|im_start|>", "<|im_end|>")),
        *((text, kinds.USER_DEFINED) for text in ("<think>", "</think>")),
        *((f"<0x{byte:02X}>", kinds.BYTE) for byte in range(256)),
        ("▁", kinds.NORMAL),
    ]
    tokens += [(text, kinds.CONTROL) for text in sorted(set(markers) - dict(tokens).keys())]
    tokens += [(f"▁w{number}", kinds.NORMAL) for number in range(size - len(tokens))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(add_bos)
    if not add_space:
        writer.add_add_space_prefix(False)
    if suppressed:
        writer.add_array("tokenizer.ggml.suppress_tokens", suppressed)
    return len(tokens)


def _balance_options(output):
    """Two options of each reading get opposite logits, so that one of them is always at least as likely as the median
    token. Left to chance, both may be so unlikely that the reading is no verdict."""
    for one, other in (b"AB", b"YN", b"01", b"cw"):
        output[FIRST_BYTE + other] = -output[FIRST_BYTE + one]


def _shapes(kind, vocabulary):
    yield "token_embd.weight", (vocabulary, WIDTH)
    yield "output.weight", (vocabulary, WIDTH)
    yield "output_norm.weight", (WIDTH,)
    for layer in range(LAYERS):
        block = {"ffn_gate": (FEED_FORWARD, WIDTH), "ffn_up": (FEED_FORWARD, WIDTH), "ffn_down": (WIDTH, FEED_FORWARD)}
        norms = {
            "dense": ["attn_norm", "ffn_norm"],
            "sliding-window": ["attn_norm", "ffn_norm", "post_attention_norm", "post_ffw_norm"],
            "hybrid": ["attn_norm", "post_attention_norm"],
        }
        block |= dict.fromkeys(norms[kind], (WIDTH,))
        if kind == "hybrid" and layer < LAYERS - 1:
            block |= {"attn_qkv": (128, WIDTH), "attn_gate": (64, WIDTH), "ssm_conv1d": (128, 4), "ssm_norm": (32,)}
            block |= {"ssm_beta": (2, WIDTH), "ssm_alpha": (2, WIDTH), "ssm_out": (WIDTH, 64)}
            yield f"blk.{layer}.ssm_dt.bias", (2,)
            yield f"blk.{layer}.ssm_a", (2,)
        else:
            block["attn_q"] = (HEADS * HEAD * (2 if kind == "hybrid" else 1), WIDTH)
            block |= dict.fromkeys(["attn_k", "attn_v"], (KV_HEADS * HEAD, WIDTH))
            block["attn_output"] = (WIDTH, HEADS * HEAD)
            if kind != "dense":
                block |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (HEAD,))
        yield from ((f"blk.{layer}.{name}.weight", shape) for name, shape in block.items())


def _weights(name, shape, random):
    if name.endswith("ssm_a"):
        return np.full(shape, -0.02, np.float32)  # a long memory, so that a wrong fork shows
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    return (random.normal(size=shape) / np.sqrt(shape[1])).astype(np.float32 if "conv" in name else np.float16)
