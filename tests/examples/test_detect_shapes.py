import detect_shapes
import pytest

pytestmark = pytest.mark.cpu_only  # the example names its own place


@pytest.mark.parametrize("model", detect_shapes.MODELS)
def test_a_short_run_learns_to_find_shapes(model, capsys):
    detect_shapes.main([model, "--steps", "60"])
    assert float(capsys.readouterr().out.split()[-1]) > 0.15
