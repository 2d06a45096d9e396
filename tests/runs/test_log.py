import pytest

from tlflow.runs.log import Log, read_log


def test_resuming_keeps_every_good_line(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_bytes(b';"step": 1}\n{"step": 2}\r\n\n\0\xff\n{"step": 94}\n{"step": 5}\n{"step": 6}\n{"st')
    log = Log(path, last_step=5)
    log.write([{"step": 6}])
    log.close()
    assert path.read_text() == '{"step": 2}\n{"step": 5}\n{"step": 6}\n' and log.damaged_lines == 2


def test_a_log_that_an_editor_has_saved_is_whole(tmp_path):
    (tmp_path / "log").write_bytes(b'\xef\xbb\xbf{"step": 1}\r\n{"step": 2}')
    assert read_log(tmp_path / "log") == [{"step": 1}, {"step": 2}]


def test_damage_costs_no_whole_record_and_the_old_log_is_kept(tmp_path):
    path = tmp_path / "metrics.jsonl"
    damaged = b'{"step": 1};{"step": 2}\n\0\0{"step": 3}\n{"step": 4, "lr": "x"}\n{"step": 5, "l\xff": 1}\n'
    path.write_bytes(damaged := damaged + b"[" * 100_000 + b'\n{"step": 6}\n')
    log = Log(path, last_step=6)
    log.close()
    assert [record["step"] for record in read_log(path)] == [1, 2, 3, 6]
    assert (log.damaged_lines, log.damaged_copy.read_bytes()) == (5, damaged)


@pytest.mark.parametrize(("encoding", "end"), [("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_log_in_another_encoding_goes_on_whole(tmp_path, encoding, end):
    path = tmp_path / "metrics.jsonl"
    path.write_bytes(f'{{"step": 1}}{end}{{"step": 2}}{end}'.encode(encoding))
    log = Log(path, last_step=2)
    log.close()
    assert (path.read_text(), log.damaged_lines) == ('{"step": 1}\n{"step": 2}\n', 0)
