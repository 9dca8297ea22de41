"""Uses what numpy, or Python, has removed. The argument says what."""

import io
import pickle
import struct
import sys
import zipfile
import zlib

import numpy

stock = dict(vars(numpy))

if sys.argv[1] == "pickler":
    from returnn.util.task_system import Pickler

    for array in (numpy.arange(6.0).reshape(2, 3).T, numpy.array(3), numpy.zeros((0, 2), "int8")):
        Pickler(file := io.BytesIO()).dump([array])
        (copy,) = pickle.loads(file.getvalue())
        assert type(copy) is numpy.ndarray
        assert copy.flags.writeable
        numpy.testing.assert_array_equal(copy, array, strict=True)
elif sys.argv[1] == "features":
    from returnn.datasets.util.feature_extraction import ExtractAudioFeatures

    extractor = ExtractAudioFeatures(features="raw", join_frames=2, peak_normalization=False)
    features = extractor.get_audio_features(numpy.arange(5, dtype="float32"), sample_rate=16000)
    assert features.tolist() == [[0, 1], [2, 3], [4, 4]]
elif sys.argv[1] == "enwik8":
    from returnn.datasets.generating import Enwik8Corpus

    with zipfile.ZipFile("enwik8.zip", "w") as archive:
        archive.writestr("enwik8", "aü" * 10)
    corpus = Enwik8Corpus.__new__(Enwik8Corpus)
    corpus.name, corpus.path = "enwik8", "."
    corpus._create_hdf()
    import h5py

    written = h5py.File("enwik8.hdf5")
    assert bytes(written.attrs["unique"][written["split/test/default"][:]]) == ("aü" * 10).encode()
else:
    from returnn.sprint.cache import FileArchive, FileInfo

    packed = zlib.compress(b"a compressed entry")
    archive = FileArchive.__new__(FileArchive)
    with open("cache", "wb") as file:
        file.write(struct.pack("iii", len("a compressed entry"), len(packed), 0) + packed)
    archive.f, archive.encoding = open("cache", "rb"), "ascii"
    archive.ft = {"name": FileInfo("name", 0, len("a compressed entry"), True, 0)}
    assert archive.read("name", "str") == "a compressed entry"

assert all(vars(numpy)[name] is stock[name] for name in stock)
assert "tostring" not in vars(numpy.ndarray)
