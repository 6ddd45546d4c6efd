import pytest

from metbench.harness import progress


@pytest.mark.parametrize(
    ("is_terminal", "expected"), [("0", "[/fits]: 2/3, about"), ("1", "[/fits]")]
)
def test_progress_yields_the_items_and_writes_only_to_stderr(
    capsys, monkeypatch, is_terminal, expected
):
    monkeypatch.setenv("TTY_COMPATIBLE", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    assert list(progress.track_progress("abc", "[/fits]")) == ["a", "b", "c"]
    out, err = capsys.readouterr()
    assert out == ""
    assert expected in err
