"""The tools that see inside: the inspect command, drawings, plans, the profiler and the NaN check."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support import get, sequences, started

from graphcore import cli, fluid
from graphcore.fluid import layers, profiler
from graphcore.formats.paddle.schema import parse_message

MODELS = Path(__file__).parents[1] / "saved_by_fluid" / "models"
ONES = {"x": np.ones((8, 4), "float32")}
HOSTILE = 'a"]; evil [label="\\N &lt; <b>\n\x1b[2J é\\'


def training(name="x"):
    hidden = layers.fc(fluid.data(name, [-1, 4]), 64, act="tanh", param_attr="hidden_weight")
    loss = layers.mean(layers.fc(hidden, 1))
    fluid.optimizer.SGD(0.1).minimize(loss)
    return loss


def repeated(step, x, times):
    count, limit = (layers.fill_constant([1], "int64", n) for n in (0, times))
    return layers.while_loop(lambda i, _: i < limit, lambda i, y: [i + 1, step(y)], [count, layers.assign(x)])[1]


# graphcore inspect


@pytest.fixture
def inspect(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["graphcore", "inspect", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, re.sub(" +", " ", capsys.readouterr().out)

    return run


@pytest.fixture
def saved(tmp_path):
    out = layers.fc(fluid.data("x", [-1, 4], lod_level=1), 3, act="relu")
    fluid.io.save_inference_model(tmp_path, ["x"], [out], started())
    return tmp_path


def test_inspect_lists_a_model(inspect, saved):
    status, text = inspect(saved)
    assert status == 0 and text.endswith("The model loads.\n")
    for line in ["x float32 [-1, 4] lod_level=1", "fc_0.w_0 float32 [4, 3]", "(15 numbers)", "Ops (4)", "relu 1"]:
        assert line in text
    assert "save_infer_model/scale_0.tmp_0 float32 [-1, 3]" in text


@pytest.mark.parametrize("path", ["tagger/inference", "resnet/inference", "resnet/checkpoint.pdmodel"])
def test_inspect_reads_what_fluid_saved(inspect, path):
    assert inspect(MODELS / path)[0] == 0


def test_inspect_describes_a_model_with_unknown_ops(inspect, saved):
    message = parse_message("Program", (saved / "__model__").read_bytes())
    next(op for op in message.blocks[0].ops if op.type == "relu").type = "yolo_box\x1b"
    (saved / "__model__").write_bytes(message.SerializeToString())
    status, text = inspect(saved)
    assert status == 1 and "yolo_box\\x1b 1 not supported" in text and "fc_0.w_0" in text and "\x1b" not in text


def test_inspect_names_what_is_missing_or_damaged(inspect, saved):
    (saved / "fc_0.w_0").unlink()
    status, text = inspect(saved)
    assert status == 1 and "does not load: cannot load 'fc_0.w_0'" in text
    (saved / "__model__").write_bytes(b"\xff" * 9)
    assert "no valid description" in inspect(saved)[0]
    (saved / "__model__").unlink()
    assert "has no program" in inspect(saved)[0] and "no such folder" in inspect(saved / "absent")[0]


# Drawings and plans


def test_a_drawing_has_a_node_for_each_op_and_a_cluster_for_each_block(tmp_path):
    repeated(layers.tanh, training(), 3)
    program = fluid.default_main_program()
    dot = program.to_dot()
    assert len(re.findall(r"^  op\d+ \[", dot, re.M)) == sum(len(block.ops) for block in program.blocks)
    assert re.search(r'subgraph cluster_\d+ \{[^}]*label="while"[^}]*label="tanh"[^}]*\}', dot)
    fluid.debugger.draw_block_graphviz(program.global_block(), ["hidden_weight$"], tmp_path / "p.dot")
    assert (tmp_path / "p.dot").read_text().count("red") == 2  # as it is read, and as it is updated


def test_names_stay_inside_their_labels():
    training(HOSTILE)
    assert "evil" not in re.sub(r'"(\\.|[^"\\])*"', "", fluid.default_main_program().to_dot())


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_a_notebook_gets_a_picture_with_the_names_as_they_are():
    training(HOSTILE)
    picture = ElementTree.fromstring(fluid.default_main_program()._repr_svg_())
    assert HOSTILE.replace("\n", "\\n").replace("\x1b", "\\x1b") in picture.itertext()


def test_without_graphviz_a_notebook_gets_text(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert fluid.default_main_program()._repr_svg_() is None


def test_a_plan_is_printed_without_running():
    loss = training(HOSTILE)
    exe, before = started(), get("hidden_weight")
    source = exe.plan_source(feed={HOSTILE: ONES["x"]}, fetch_list=[loss])
    compile(source, "plan", "exec")
    assert source.startswith("def run(") and f"# fc_0.tmp_0 = mul, at {__file__}:" in source
    np.testing.assert_array_equal(get("hidden_weight"), before)


# The profiler


def profile_rows(capsys):
    return [line.split(None, 9) for line in capsys.readouterr().out.splitlines()[2:]]


def test_the_profiler_counts_calls_time_and_memory(tmp_path, capsys):
    loss, exe = training(), started()
    ordinary = exe.plan_source(feed=ONES, fetch_list=[loss])
    with profiler.profiler("All", "total", tmp_path / "trace.json"):
        exe.run(feed=ONES, fetch_list=[loss])
        profiler.reset_profiler()
        for _ in range(3):
            exe.run(feed=ONES, fetch_list=[loss])
    rows = profile_rows(capsys)
    assert {"mul", "tanh", "tanh_grad", "mul_grad", "sgd"} <= {row[0] for row in rows}
    assert {row[2] for row in rows} == {"3"}
    totals = [float(row[3]) for row in rows]
    assert totals == sorted(totals, reverse=True) and totals[0] > 0
    product = next(row for row in rows if row[:2] == ["mul", "fc_0.tmp_0"])
    assert 2 <= float(product[8]) < 2.2 and "test_inspecting.py" in product[9] and "hidden = layers.fc(" in product[9]
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "tanh" and event["ph"] == "X" and event["dur"] > 0 for event in events) == 3
    assert exe.plan_source(feed=ONES, fetch_list=[loss]) == ordinary and "now()" not in ordinary


def test_the_profiler_sees_into_loops_and_sparse_updates(capsys):
    vectors = fluid.embedding(fluid.data("ids", [-1], "int64"), [50, 4], is_sparse=True)
    loss = layers.mean(repeated(layers.sin, vectors, 5))
    fluid.optimizer.SGD(0.1).minimize(loss)
    exe, feed = started(), {"ids": np.array([1, 2])}
    with profiler.profiler("CPU", profile_path=None):
        first, second = (exe.run(feed=feed, fetch_list=[loss])[0] for _ in range(2))
    calls = {row[0]: row[2] for row in profile_rows(capsys)}
    assert second < first and [calls[op] for op in ("sin", "while", "while_grad", "sgd")] == ["10", "2", "2", "2"]


def test_the_profiler_stops_when_its_block_fails(capsys):
    with pytest.raises(KeyError), profiler.profiler("CPU", profile_path=None):
        raise KeyError
    assert "0 ops" in capsys.readouterr().out
    profiler.stop_profiler(profile_path=None)
    assert not capsys.readouterr().out
    with pytest.raises(ValueError, match="sorted_key"), profiler.profiler("CPU", "slowest"):
        pytest.fail("the key is checked before the work is done")


# FLAGS_check_nan_inf


@pytest.fixture
def checking():
    fluid.set_flags({"FLAGS_check_nan_inf": True})
    yield
    fluid.set_flags({"FLAGS_check_nan_inf": False})


def test_the_first_op_to_make_a_nan_is_named_and_nothing_changes(checking):
    x = fluid.data("x", [-1, 4])
    loss = layers.mean(layers.fc(layers.log(x), 2, param_attr="w"))
    fluid.optimizer.Adam(0.1).minimize(loss)
    exe = started()
    exe.run(feed=ONES)
    before, feed = get("w"), {"x": np.array([[1, -1, -1, 2]], "float32")}
    with pytest.raises(ValueError, match=r"^log\(.*'log_0.tmp_0' has NaN in 2 of its elements\n.*layers.log"):
        exe.run(feed=feed)
    np.testing.assert_array_equal(get("w"), before)
    fluid.set_flags({"FLAGS_check_nan_inf": 0})
    assert np.isnan(exe.run(feed=feed, fetch_list=[loss])[0])


def test_an_infinite_gradient_is_traced_to_its_op(checking):
    x = fluid.data("x", [-1, 4])
    x.stop_gradient = False
    gradients = fluid.gradients(layers.sqrt(x), x)
    with pytest.raises(ValueError, match=r"^sqrt_grad\(.*has an infinity"):
        started().run(feed={"x": ONES["x"] * 0}, fetch_list=gradients)


def test_an_op_inside_a_loop_is_named(checking):
    out = repeated(layers.exp, fluid.data("x", [-1, 4]), 9)
    with pytest.raises(ValueError, match=r"^exp\(.*has an infinity in 32"):
        started().run(feed=ONES, fetch_list=[out])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_feed_is_pointed_out(checking, bad):
    loss = training()
    with pytest.raises(ValueError, match=r"^mul\(.*its input 'x' already had some"):
        started().run(feed={"x": np.array([[bad, 0, 0, 0]], "float32")}, fetch_list=[loss])


def test_masks_and_forbidden_moves_are_not_errors(checking):
    x, label = fluid.data("x", [-1, 4], lod_level=1), fluid.data("label", [-1, 1], "int64", lod_level=1)
    allowed = np.ones((6, 4), bool)
    allowed[2, 3] = False
    weights = layers.softmax(layers.fc(x, 4) + layers.assign(np.array([0, 0, 0, -np.inf], "float32")))
    loss = layers.mean(layers.linear_chain_crf(weights, label, "crf", allowed_transitions=allowed))
    fluid.optimizer.SGD(0.1).minimize(loss + layers.mean(repeated(layers.tanh, weights, 2)))
    feed = {"x": sequences(ONES["x"], [3, 5]), "label": sequences(np.zeros((8, 1), "int64"), [3, 5])}
    assert np.isfinite(started().run(feed=feed, fetch_list=[loss])[0])


@pytest.mark.cpu_only
def test_the_check_is_switched_on_from_the_environment():
    code = "from graphcore import fluid; print(fluid.get_flags('FLAGS_check_nan_inf'))"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"FLAGS_check_nan_inf": "1"})
    assert printed.strip() == b"{'FLAGS_check_nan_inf': True}"


def test_misspelt_names_get_a_suggestion():
    loss, exe, program = training("pixels"), started(), fluid.default_main_program()
    mistakes = {
        "pixels": lambda: program.global_block().var("pixel"),
        "pixles": lambda: exe.run(feed={"pixles": ONES["x"]}, fetch_list=[loss]),
        "mean_0.tmp_0": lambda: exe.run(feed={"pixels": ONES["x"]}, fetch_list=["mean_0.tmp0"]),
        "hidden_weight": lambda: layers.crf_decoding(loss, fluid.ParamAttr("hiden_weight")),
        "sigmoid": lambda: layers.fc(fluid.data("y", [-1, 2]), 2, act="sigmod"),
        "FLAGS_check_nan_inf": lambda: fluid.set_flags({"FLAGS_check_nan": True}),
    }
    with pytest.warns(UserWarning, match="the closest name is 'hidden_weight'"):
        fluid.set_program_state(program, {"hidden_weights": get("hidden_weight")})
    for meant, mistake in mistakes.items():
        with pytest.raises(ValueError, match=f"the closest name is '{meant}'"):
            mistake()
