"""OWL-ViT, which finds what words name, from Hugging Face's `owlvit-base-patch32` checkpoint.

The picture tower is built once, and ends in a feature for each box. A list of words adds one last layer.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from edgesight import graph as g
from edgesight import limits
from edgesight.errors import InputError, Unavailable
from edgesight.graph.networks.sam import HIDDEN, linear
from edgesight.graph.program import save_content
from edgesight.graph.splice import extend, output_shapes
from edgesight.graph.weights import EXTRA_NEEDED
from edgesight.models.decoders.owl_vit import OWL_VIT
from edgesight.plumbing.files import read_text
from edgesight.values.tensors import Array

HEAD_CHANNELS = 64
NORM_EPSILON = 1e-5
LENGTH_EPSILON = 1e-6
LOGIT_MARGIN = 1e-4  # keeps the logit of 1 finite
QUICK_GELU_GAIN = 1.702

MAX_TOKENS = 16
START, END = "<|startoftext|>", "<|endoftext|>"
WORD = r"'(?:[stmd]|re|ve|ll)|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"  # as CLIP splits text
ARTICLE = re.compile(r"(?i)(an?|the)\s")
TOKENIZER_STEPS = {
    "version": "1.0",
    "added_tokens": [],
    "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
    "pre_tokenizer": {
        "type": "Sequence",
        "pretokenizers": [
            {"type": "Split", "pattern": {"Regex": WORD}, "behavior": "Removed", "invert": True},
            {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
        ],
    },
}


def write_tower(weights: g.Weights, path: Path) -> None:
    """Save the part that is the same for all words."""
    picture_tower(weights).save(path)


def write_detector(tower: Path, queries: Array, words: Sequence[str], path: Path) -> None:
    """Save the tower with a last layer that scores each box against each row of `queries`."""
    content = tower.read_bytes()
    box_shape, feature_shape = output_shapes(content)
    boxes, features = g.placeholder("all_boxes", box_shape), g.placeholder("features", feature_shape)
    logits = g.fully_connected(features, np.c_[queries, np.ones(len(queries))])
    content = extend(content, g.Graph([boxes, features], {"boxes": boxes, "scores": g.sigmoid(logits)}))
    save_content(path, content, labels=words, decoder=OWL_VIT.name)


def picture_tower(weights: g.Weights) -> g.Graph:
    """Gives each patch's box as a centre and a size, and a feature whose product with a query and a
    trailing 1 is its logit."""
    vision = weights / "owlvit.vision_model"
    filters = (vision / "embeddings.patch_embedding").filters()
    positions = vision["embeddings.position_embedding.weight"]
    patch, cells = filters.shape[1], math.isqrt(len(positions) - 1)
    image = g.placeholder("image", (1, cells * patch, cells * patch, 3))
    patches = g.conv2d(image, filters, stride=patch, padding="valid").reshape(1, cells**2, -1)
    x = g.concatenate([vision["embeddings.class_embedding"][None, None], patches], 1) + positions[None]
    x = _norm(x, vision / "pre_layernorm")
    for block in _blocks(vision):
        x = _block(x, block, int8=True)
    x = _norm(x, vision / "post_layernorm")
    x = _norm(x[:, 1:] * x[:, :1], weights / "layer_norm")
    outputs = {
        "all_boxes": _boxes(x, weights / "box_head", cells),
        "features": _features(x, weights / "class_head"),
    }
    return g.Graph(image, outputs)


def _boxes(x: g.Tensor, weights: g.Weights, cells: int) -> g.Tensor:
    """Predict each box as an offset, in logits, from a box of one cell's size at that cell's far corner."""
    x = g.gelu(linear(g.gelu(linear(x, weights / "dense0")), weights / "dense1"))
    rows, columns = np.indices((cells, cells)).reshape(2, 1, -1) + 1
    priors = np.stack(np.broadcast_arrays(columns, rows, 1, 1), -1) / cells
    logits = np.log((priors + LOGIT_MARGIN) / (1 - priors + LOGIT_MARGIN))
    return g.sigmoid(linear(x, weights / "dense2") + logits)


def _features(x: g.Tensor, weights: g.Weights) -> g.Tensor:
    """A logit is (cosine + shift) * scale, of which all but the query is known here."""
    embedding = linear(x, weights / "dense0")
    direction = embedding * g.rsqrt(g.square(embedding).sum(-1, keepdims=True) + LENGTH_EPSILON**2)
    scale = g.elu(linear(x, weights / "logit_scale")) + 1
    return g.concatenate([direction * scale, linear(x, weights / "logit_shift") * scale], -1)


def tokenise(words: Sequence[str], vocabulary: Path, merges: Path) -> list[list[int]]:
    """The tokens of "a photo of a ...", as the model was trained. Raises InputError for too many."""
    tokenizer = _tokenizer(vocabulary, merges)
    start, end = tokenizer.token_to_id(START), tokenizer.token_to_id(END)
    if start is None or end is None:
        raise InputError(f"{vocabulary} is not CLIP's vocabulary")
    prompts = []
    for each in words:
        text = f"a photo of {each}" if ARTICLE.match(each) else f"a photo of a {each}"
        prompts.append([start, *tokenizer.encode(text).ids, end])
        if (spare := len(prompts[-1]) - MAX_TOKENS) > 0:
            raise InputError(f'find: "{each}" is too long for the model, by {spare} words or parts of words')
    return prompts


def _tokenizer(vocabulary: Path, merges: Path) -> Any:
    """CLIP's tokenizer, described in the library's file format, which version 1.0 left unchanged."""
    try:
        from tokenizers import Tokenizer
    except ImportError:
        raise Unavailable(EXTRA_NEEDED) from None
    tokens, pairs = (read_text(path, limits.MODEL_BYTES) for path in (vocabulary, merges))
    try:
        model = {
            "type": "BPE",
            "vocab": json.loads(tokens),
            "merges": [line for line in pairs.splitlines() if not line.startswith("#version")],
            "unk_token": END,
            "end_of_word_suffix": "</w>",
        }
        tokenizer: Any = Tokenizer.from_str(json.dumps(TOKENIZER_STEPS | {"model": model}))
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # needed since 1.0
    except Exception as error:  # the library raises no narrower kind
        raise InputError(f"can't make a tokenizer of {vocabulary} and {merges.name}: {error}") from None


def encode_words(weights: g.Weights, prompts: Sequence[Sequence[int]]) -> Array:
    """A row of length 1 for each prompt. Runs a block at a time, to need little memory."""
    text = weights / "owlvit.text_model"
    length = max(map(len, prompts))
    tokens = np.array([[*prompt, *[0] * (length - len(prompt))] for prompt in prompts])
    x = (
        text["embeddings.token_embedding.weight"][tokens]
        + text["embeddings.position_embedding.weight"][:length]
    )
    later = np.triu(np.full((length, length), HIDDEN), 1)  # so padding, which comes last, is never seen
    given = g.placeholder("tokens", x.shape)
    for block in _blocks(text):
        x = g.Graph(given, _block(given, block, mask=later))(x)
    x = g.Graph(given, _norm(given, text / "final_layer_norm"))(x)
    ends = x[np.arange(len(prompts)), [len(prompt) - 1 for prompt in prompts]]
    queries: Array = ends @ weights["owlvit.text_projection.weight"].T
    queries /= np.linalg.norm(queries, axis=1, keepdims=True)
    return queries


def _blocks(tower: g.Weights) -> Iterator[g.Weights]:
    layers = (tower / "encoder.layers" / number for number in count())
    return takewhile(lambda layer: "layer_norm1.weight" in layer, layers)


def _block(x: g.Tensor, weights: g.Weights, *, mask: Array | None = None, int8: bool = False) -> g.Tensor:
    normalised = _norm(x, weights / "layer_norm1")
    query, key, value = (linear(normalised, weights / f"self_attn.{part}_proj", int8) for part in "qkv")
    mixed = g.attention(query, key, value, heads=x.shape[-1] // HEAD_CHANNELS, mask=mask)
    x += linear(mixed, weights / "self_attn.out_proj", int8)
    inner = linear(_norm(x, weights / "layer_norm2"), weights / "mlp.fc1", int8)
    return x + linear(inner * g.sigmoid(inner * QUICK_GELU_GAIN), weights / "mlp.fc2", int8)


def _norm(x: g.Tensor, weights: g.Weights) -> g.Tensor:
    return g.layer_norm(x, weights["weight"], weights["bias"], epsilon=NORM_EPSILON)
