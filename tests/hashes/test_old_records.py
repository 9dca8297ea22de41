"""What the memory takes over from the files of release 0.4.0."""

import json
import os

from returnn_dist_compat.sisyphus.hashes.old_records import memory_from_records


def write_record(path, time, links, *epochs):
    path.write_text(json.dumps({"links": links, "epochs": epochs}))
    os.utime(path, (time, time))


def test_only_the_ids_of_the_newest_software_count_as_seen(tmp_path):
    new, old = {"torch": "2"}, {"torch": "1"}
    write_record(tmp_path / "a.record", 3, {"alias/a": ["A.2"]}, (new, ["A.2"]), (old, ["A.1"]))
    write_record(tmp_path / "b.record", 1, {"alias/b": ["B.1"]}, (old, ["B.1"]))
    write_record(tmp_path / "c.record", 2, {}, (new, ["C.2"]))
    (tmp_path / "renewed").write_text('{"given_up": ["D.1"]}')
    memory = memory_from_records(tmp_path, tmp_path)
    assert (memory.software, memory.seen) == (new, {"A.2", "C.2", "D.1"})
    assert memory.names == {"alias/a": {"A.2": 3}, "alias/b": {"B.1": 1}}

    (tmp_path / "lock").touch()  # so `--keep` may have run, and its pins are not there
    assert memory_from_records(tmp_path, tmp_path).seen == {"D.1"}
