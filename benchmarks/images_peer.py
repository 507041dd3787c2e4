"""NVIDIA DALI on the CPU. images.py runs this in its own environment.

It takes a way to decode and some batches on each line, and answers with the seconds that they took
and the CPU's. Building the pipeline and indexing the tars are not timed.
"""

import sys
import time
from pathlib import Path

BATCH, SIDE, BUFFER = 256, 224, 1000
AREAS, RATIOS = (0.08, 1.0), (3 / 4, 4 / 3)
WAYS = ["the crop alone, flipped as it is resized", "the crop alone", "the whole image"]


def index_of(tar):
    from wds2idx import IndexCreator

    index = tar.parent.with_name(f"{tar.parent.name}-dali") / f"{tar.stem}.idx"
    index.parent.mkdir(exist_ok=True)
    with IndexCreator(str(tar), str(index), verbose=False) as creator:
        creator.create_index()
    return str(index)


def pipeline(way, tars, indexes, threads):
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=None, seed=0)
    def define():
        encoded, labels = fn.readers.webdataset(
            paths=list(map(str, tars)),
            index_paths=indexes,
            ext=["jpg", "cls"],
            random_shuffle=True,
            initial_fill=BUFFER,
        )
        crop = {"random_area": AREAS, "random_aspect_ratio": RATIOS, "num_attempts": 10}
        flip = fn.random.coin_flip()
        if way == "the whole image":
            images = fn.random_resized_crop(fn.decoders.image(encoded), size=SIDE, **crop)
        elif way == "the crop alone":
            images = fn.resize(fn.decoders.image_random_crop(encoded, **crop), size=[SIDE, SIDE])
        else:
            crops, width = fn.decoders.image_random_crop(encoded, **crop), SIDE * (1.0 - 2 * flip)
            images = fn.resize(crops, resize_x=width, resize_y=SIDE)
            return fn.transpose(images, perm=[2, 0, 1]), labels
        options = {"dtype": types.UINT8, "output_layout": "CHW"}
        return fn.crop_mirror_normalize(images, mirror=flip, **options), labels

    (built := define()).build()
    return built


def timed(built, batches):
    """A new pipeline has made nothing ahead."""
    wall, cpu = time.perf_counter(), time.process_time()
    for _ in range(batches):
        assert built.run()[0].as_tensor().shape() == [BATCH, 3, SIDE, SIDE]
    return time.perf_counter() - wall, time.process_time() - cpu


if __name__ == "__main__":
    tars, threads = sorted(Path(sys.argv[1]).glob("*.tar")), int(sys.argv[2])
    indexes = list(map(index_of, tars))
    for line in sys.stdin:
        batches, way = line.strip().split(maxsplit=1)
        # The pipeline is gone before the answer, or it would read ahead in another's turn.
        spent = timed(pipeline(way, tars, indexes, threads), int(batches))
        print(*spent, flush=True)
