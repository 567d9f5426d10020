"""Finds the sentence that is nearest in meaning to a question, with all-MiniLM-L6-v2."""

import os
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"


def model_file(name: str) -> str:
    """From the folder that `MODEL_DIR` names, else from the model hub."""
    folder = os.environ.get("MODEL_DIR")
    return os.path.join(folder, name) if folder else str(hf_hub_download(MODEL, name))


def nearest(question: str, sentences: list[str]) -> str:
    tokenizer = Tokenizer.from_file(model_file("tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(model_file("onnx/model.onnx"))
    vectors = []
    for text in [question, *sentences]:
        ids = np.array([tokenizer.encode(text, padding=None).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        vectors.append(mean / np.linalg.norm(mean))
    return sentences[int(np.argmax(np.array(vectors[1:]) @ vectors[0]))]


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit("usage: onnx-search QUESTION SENTENCE...")
    print(nearest(sys.argv[1], sys.argv[2:]))
