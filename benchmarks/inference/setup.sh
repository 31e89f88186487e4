#!/usr/bin/env bash
# Install the inference peers in $PEERS/inference, and gather models in $PEERS/models. A second run does what is left.
# The oracle for 1.x models is Fluid 1.8.5, which the other benchmarks' script installs.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export PEERS=${PEERS:-$HOME/.cache/graphcore-peers} PYTHONDONTWRITEBYTECODE=1
"$here/../peers.sh"
mkdir -p "$PEERS/models"
PEERS=$(cd "$PEERS" && pwd)
cd "$PEERS"

if [ ! -e inference/ready ]; then
  python3.11 -m venv inference
  inference/bin/pip install -q paddlepaddle==2.6.2 paddle2onnx==1.3.1 onnxruntime==1.32.0 \
    numpy==1.26.4 protobuf==7.37.1 'setuptools<81' wheel
  inference/bin/pip install -q --no-deps openvino==2026.5.1  # which leaves out its telemetry package
  touch inference/ready
fi

for step in from_wheels generate convert; do
  inference/bin/python "$here/$step.py"
done
