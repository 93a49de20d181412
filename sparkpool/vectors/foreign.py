"""Recognising unsupported files by their first bytes, so that the error can say how to convert them."""

import re

from sparkpool.vectors.file_bytes import Unreadable

FORMATS = (
    "--vectors takes a word2vec, GloVe, fastText .vec or Parquet file, a spaCy model's folder, "
    "a folder with tokenizer.json and a .safetensors file, or hf:ORG/NAME."
)
PYTORCH = (
    "It holds PyTorch weights, which are pickles, and loading a pickle can run any code. If you trust it, "
    "load it with transformers, and call save_pretrained(FOLDER) on the model and on its tokenizer."
)
_SAVE = '.save_word2vec_format("vectors.bin", binary=True)'
_FOREIGN = {
    rb"\x80[\x02-\x05]|\(dp\d+\n|ccopy_reg\n": (
        "It is a Python pickle, and loading a pickle can run any code. If it is a gensim model that you "
        f"trust, convert it: gensim.models.KeyedVectors.load(PATH){_SAVE}. "
        "For a full model, put .wv after load(PATH)."
    ),
    rb"\xba\x16\x4f\x2f": (
        "It is a fastText .bin model. Use the .vec file that is published with it, or convert it: "
        f"gensim.models.fasttext.load_facebook_vectors(PATH){_SAVE}."
    ),
    rb"\x93NUMPY": "It is a NumPy array, which has no words. Save a Parquet table of word and vector.",
    rb'.{4}\0{4}\{"': "It is a .safetensors file. Give its folder, which must also hold tokenizer.json.",
    rb"version https://git-lfs": "It is a Git LFS pointer. Run `git lfs pull` to get the file itself.",
    rb"\s*<(!(?i:doctype) |html[^\n]*>\s*<)": "It is a web page, so the download failed. Fetch it again.",
    rb"\xfd7zXZ|7z\xbc\xaf|.{257}ustar(  )?\0": "It is an xz, 7z or tar archive. Unpack it first.",
    rb"\x1f\x8b|PK\x03\x04|PAR1\x15": "It is one compressed file inside another. Unpack it first.",
}


def refuse_foreign(head: bytes) -> None:
    for start, message in _FOREIGN.items():
        if re.match(start, head[:512], re.S):
            raise Unreadable(message)
