"""Converts SmolLM2's safetensors to an F16 GGUF. It supports no other model."""

import json
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 of the weights)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open


def convert_smollm2(weights: Path, *settings: Path, target: Path, name: str) -> None:
    config, tokenizer, tokenizer_config = (json.loads(path.read_bytes()) for path in settings)
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    ids: dict[str, int] = tokenizer["model"]["vocab"]
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.__getitem__))
    writer.add_token_types([gguf.TokenType.CONTROL if i in control else gguf.TokenType.NORMAL for i in range(len(ids))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    with safe_open(weights, framework="numpy") as file:
        for name in sorted(file.keys()):
            tensor = file.get_tensor(name).astype(np.float32)
            if heads := rotary_heads.get(name.split(".")[-2]):
                tensor = _interleave_rotary_halves(tensor, heads)
            gguf_name = names.get_name(name, try_suffixes=(".weight",)) or name
            writer.add_tensor(gguf_name, tensor.astype(np.float16) if tensor.ndim > 1 else tensor)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _interleave_rotary_halves(tensor: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """The RoPE of transformers pairs the two halves of a head; llama.cpp's pairs neighbouring values."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
