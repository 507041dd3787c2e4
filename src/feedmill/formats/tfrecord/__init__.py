"""TFRecord files of tf.train.Example and SequenceExample, without TensorFlow."""

from feedmill.formats.byte_rows import LEVELS
from feedmill.formats.contract import Format
from feedmill.formats.tfrecord import reader
from feedmill.formats.tfrecord.walk import starts_with_header
from feedmill.formats.tfrecord.writer import make_writer

FORMAT = Format(
    name="tfrecord",
    suffixes=(".tfrecord", ".tfrecords", ".tfrec", ".tfr"),
    scan=reader.scan,
    open_shard=reader.open_shard,
    piece_bytes=reader.piece_bytes,
    salvage=reader.salvage,
    writer=make_writer,
    recognises=starts_with_header,
    sample=reader.sample,
    read_options=frozenset({"record", "on_error"}),
    compressions={None: range(0), "gzip": LEVELS, "zlib": LEVELS},
)
