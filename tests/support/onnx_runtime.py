"""Running exported models."""

import onnx
import onnxruntime


def open_session(model):
    """A session for a file or its bytes, once they have passed onnx's checker."""
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
