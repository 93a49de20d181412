"""A sentence model small enough to make on the spot, and its formula written out."""

import json

import numpy as np
import onnx
from tokenizers import Tokenizer, models, pre_tokenizers, processors

TOKENS = ["[UNK]", "[CLS]", *(f"w{number}" for number in range(200))]
ROWS = np.random.default_rng(1).normal(size=(len(TOKENS), 130)).astype(np.float32)
MAX_TOKENS = 12
_NETWORK = """
<ir_version: 8, opset_import: ["" : 17]>
teacher (int64[n, m] input_ids, int64[n, m] attention_mask) => (float[n, m, 130] out) {
    own = Gather(rows, input_ids)
    context = ReduceMean<axes = [1]>(own)
    both = Add(own, context)
    out = Tanh(both)
}"""


def save_teacher(folder, rows=ROWS):
    folder.mkdir(parents=True)
    network = onnx.parser.parse_model(_NETWORK)
    network.graph.initializer.append(onnx.numpy_helper.from_array(rows, "rows"))
    onnx.save(network, folder / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({token: i for i, token in enumerate(TOKENS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A", special_tokens=[("[CLS]", 1)])
    tokenizer.enable_padding(length=40)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": MAX_TOKENS}))
    return folder


def token_states(text):
    rows = ROWS[[1, *(TOKENS.index(word) if word in TOKENS else 0 for word in text.split())][:MAX_TOKENS]]
    return np.tanh(rows + rows.mean(axis=0))


def teacher_vectors(texts):
    return np.array([token_states(text).mean(axis=0) for text in texts])


def describe_teacher(folder, pooling=None, transformer=None, config=None, more_modules=()):
    """Write the files that sentence-transformers keeps beside a network."""
    kinds = ["Transformer", "Pooling", *more_modules]
    modules = [
        {
            "idx": place,
            "name": str(place),
            "path": f"{place}_{kind}" if place else "",
            "type": kind if "." in kind else f"sentence_transformers.models.{kind}",
        }
        for place, kind in enumerate(kinds)
    ]
    files = {
        "modules.json": modules,
        "1_Pooling/config.json": pooling or {"pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": transformer or {"max_seq_length": MAX_TOKENS},
        "config_sentence_transformers.json": config or {},
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder
