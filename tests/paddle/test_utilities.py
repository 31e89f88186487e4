"""`paddle.compat` and `paddle.utils`."""

import matplotlib
import pytest

from graphcore import paddle

pytestmark = pytest.mark.cpu_only


def test_text_and_bytes():
    compat = paddle.compat
    assert compat.to_text("é".encode()) == compat.to_text(b"\xe9", "latin1") == "é" and compat.to_text(None) is None
    assert compat.to_text({b"a": b"b", "c": 1.5}) == {"a": "b", "c": 1.5} and compat.to_bytes({"a"}) == {b"a"}
    words = ["a", b"b"]
    assert compat.to_bytes(words) == [b"a", b"b"] and words == ["a", b"b"]
    assert compat.to_text(words, inplace=True) is words and words == ["a", "b"]


def test_halves_round_away_from_zero():
    assert [paddle.compat.round(x) for x in (0.5, 2.5, -2.5, 0, -0.4)] == [1, 3, -3, 0, 0]
    assert paddle.compat.round(0.125, 2) == 0.13


def test_ploter_draws_the_curves_that_have_points(monkeypatch):
    matplotlib.use("Agg")
    saved = []
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path: saved.append(figure.axes[0].lines[:]))
    ploter = paddle.utils.Ploter("train", "test")
    ploter.append("train", 0, 9)
    ploter.reset()
    ploter.append("test", 1, 3)
    ploter.append("test", 2, 1)
    ploter.plot()
    ploter.plot("curves.png")
    ((line,),) = saved
    assert line.get_label() == "test" and line.get_xydata().tolist() == [[1, 3], [2, 1]]
    with pytest.raises(ValueError, match="closest name is 'train'"):
        ploter.append("Train", 0, 0)
    monkeypatch.setenv("DISABLE_PLOT", "True")
    paddle.utils.plot.Ploter("train").plot("curves.png")
    assert len(saved) == 1
