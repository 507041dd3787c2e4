"""Dataset.embed beside ONNX Runtime and sentence-transformers, on distinct texts of mixed length.

Feedmill reads Parquet and writes Parquet; the peers go from a list to an array. Loading the model
is left out of all. ONNX Runtime gets texts sorted by length, in batches of 512 tokens, with one
single-threaded run on each core, and the quickest of the float32 files and of what its optimiser
makes of them. On a GPU it is left out, and half precision is timed too.
"""

import argparse
import os
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tokenizers
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import SentenceTransformer

import feedmill as fm
from feedmill.models.batching import by_length
from feedmill.runtime.parallel import cores

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = [
    (MINILM, "onnx/model.onnx"),
    (MINILM, "onnx/model_O3.onnx"),
    ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
]


def make_texts(count):
    """Runs of Python's own manual: most of a sentence or two, and some of a page."""
    words = [word for topic in topics.values() for word in topic.split() if word.isalpha()]
    random = np.random.default_rng(0)
    texts = {}
    while len(texts) < count:
        length = int(np.clip(random.lognormal(3.6, 0.9), 3, 400))
        start = random.integers(len(words) - length)
        texts[" ".join(words[start : start + length])] = None
    return list(texts)


def timed(work):
    """Seconds, seconds of CPU, and the result."""
    started, used = time.perf_counter(), time.process_time()
    result = work()
    return time.perf_counter() - started, time.process_time() - used, result


def with_feedmill(texts, model, device, precision):
    with tempfile.TemporaryDirectory() as folder:
        source, dest = Path(folder, "texts.parquet"), Path(folder, "vectors")
        pq.write_table(pa.table({"text": texts}), source)
        dataset = fm.read(source).embed("text", model, device=device, precision=precision)
        dataset.head(16)
        seconds, used, _ = timed(partial(dataset.write, dest))
        values = fm.read(dest).to_arrow()["embedding"].combine_chunks().flatten()
        return seconds, used, values.to_numpy().reshape(len(texts), -1)


def with_onnx(session, tokenizer, texts):
    """The mean of each text's tokens, as MiniLM pools them."""
    ids = [each.ids for each in tokenizer.encode_batch_fast(texts)]
    lengths = np.array([len(each) for each in ids])
    names = [each.name for each in session.get_inputs()]

    def run(rows):
        mask = np.arange(lengths[rows].max()) < lengths[rows, None]
        inputs = {name: np.zeros(mask.shape, np.int64) for name in names}
        inputs["input_ids"][mask] = np.concatenate([ids[row] for row in rows])
        inputs["attention_mask"][mask] = 1
        sums = (mask[:, None].astype(np.float32) @ session.run(None, inputs)[0])[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    batches = by_length(lengths, 512)
    with ThreadPoolExecutor(cores()) as pool:
        vectors = np.concatenate(list(pool.map(run, batches)))
    return vectors[np.argsort(np.concatenate(batches))]


def hub_files():
    found = []
    for repository, name in MINILM_ONNX:
        with suppress(OSError):
            found.append(hf_hub_download(repository, name))
    return found


def sessions(files, config):
    """Each file as it is, and fused with either of the operators for attention."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime.transformers import fusion_options, optimizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    load = partial(onnxruntime.InferenceSession, providers=["CPUExecutionProvider"])
    sizes = config.num_attention_heads, config.hidden_size
    for file in files:
        yield Path(file).name, load(file, options)
        for operator in ("Attention", "MultiHeadAttention"):
            fusions = fusion_options.FusionOptions("bert")
            fusions.use_multi_head_attention = operator != "Attention"
            fused = optimizer.optimize_model(file, "bert", *sizes, fusions, opt_level=0)
            count = fused.get_fused_operator_statistics()[operator]
            name = f"{Path(file).name}, optimised, with {count} {operator}"
            yield name, load(fused.model.SerializeToString(), options)


def quickest_onnx(files, model, sample):
    tokenizer = tokenizers.Tokenizer.from_str(model.tokenizer.backend_tokenizer.to_str())
    tokenizer.no_padding()
    tokenizer.enable_truncation(model.max_seq_length)
    runs = {}
    for name, session in sessions(files, model[0].auto_model.config):
        run = partial(with_onnx, session, tokenizer)
        runs[run] = min(timed(partial(run, sample))[1] for _ in range(2))
        print(f"{name}: {len(sample) / runs[run]:.1f} texts for a second of CPU")
    return min(runs, key=runs.get)


def least_cosine(found, expected):
    norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return ((found * expected).sum(axis=1) / norms).min()


def compare(name, device, count, onnx_files, batch_sizes=None, rounds=3):
    warnings.simplefilter("ignore", fm.FeedmillWarning)
    texts, model = make_texts(count), SentenceTransformer(name, device=device)
    model.encode(texts[:16])
    precisions = ["float32"] if device == "cpu" else ["float32", "float16", "bfloat16"]
    works = {f"feedmill, {p}": partial(with_feedmill, texts, name, device, p) for p in precisions}
    ours, peers = list(works), {}
    if device == "cpu" and onnx_files:
        run = quickest_onnx(onnx_files, model, texts[: count // 8])
        works["ONNX Runtime"] = partial(timed, partial(run, texts))
        peers["ONNX Runtime"] = "target: 1, aim: 1.3"

    results = {}
    for size in batch_sizes or ([16] if device == "cpu" else [32, 128, 512]):
        *times, expected = timed(partial(model.encode, texts, batch_size=size))
        results[f"encode, batches of {size}"] = [(*times, 1.0)]
    peers[min(results, key=results.get)] = "target: 1.3, aim: 2"
    # In turns, so that a change in the machine's speed falls on all.
    for _ in range(rounds):
        for label, work in works.items():
            *times, found = work()
            results.setdefault(label, []).append((*times, least_cosine(found, expected)))

    medians = {}
    for label, runs in results.items():
        seconds, used, cosine = medians[label] = np.median(runs, axis=0)
        print(
            f"{label:24}{count / seconds:9.1f} texts/s, {used / seconds:4.1f} cores busy, "
            f"least cosine {cosine:.7f}"
        )
    for label in ours:
        for peer, target in peers.items():
            ratio, by_cpu, _ = medians[peer] / medians[label]
            print(f"{label}: {ratio:.2f} x {peer} ({target}); by CPU time, {by_cpu:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=MINILM)
    parser.add_argument("--onnx", nargs="*", help="Its ONNX files. MiniLM's are on the hub.")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--texts", type=int)
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="Those of encode.")
    given = parser.parse_args()
    on_cpu = given.device == "cpu"
    if given.onnx is None and given.model == MINILM and on_cpu:
        if not (found := hub_files()):
            parser.error("no ONNX file could be downloaded. Name one with --onnx.")
        given.onnx = found
    count = given.texts or (300 * cores() if on_cpu else 100_000)
    compare(given.model, given.device, count, given.onnx, given.batch_sizes)


if __name__ == "__main__":
    main()
