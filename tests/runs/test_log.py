from tlflow.runs.log import Log, read_log


def test_resuming_keeps_every_good_line(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_bytes(b';"step": 1}\n{"step": 2}\r\n\n\0\xff\n{"step": 94}\n{"step": 5}\n{"step": 6}\n{"st')
    log = Log(path, last_step=5, tensorboard=False)
    log.write([{"step": 6}])
    log.close()
    assert path.read_text() == '{"step": 2}\n{"step": 5}\n{"step": 6}\n' and log.damaged_lines == 2


def test_a_log_that_an_editor_has_saved_is_whole(tmp_path):
    (tmp_path / "log").write_bytes(b'\xef\xbb\xbf{"step": 1}\r\n{"step": 2}')
    assert read_log(tmp_path / "log") == [{"step": 1}, {"step": 2}]
