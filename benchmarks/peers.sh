#!/usr/bin/env bash
# Install the peers from PyPI, outside the project. Paddle needs Python 3.7, from pyenv or else micromamba.
#   $PEERS/fluid/bin/python    PaddlePaddle 1.8.5 on Python 3.7
#   $PEERS/modern/bin/python   PyTorch, pytorch-crf, Holocron, JAX, sklearn-crfsuite
set -euo pipefail
PEERS=${PEERS:-$HOME/.cache/graphcore-peers}
mkdir -p "$PEERS"
cd "$PEERS"

if [ ! -e fluid/ready ]; then
  old=$(ls -d "$(pyenv root 2>/dev/null)"/versions/3.7*/bin/python 2>/dev/null | head -n 1 || true)
  if [ -z "$old" ]; then
    micromamba create -q -y -p "$PEERS/python37" -c conda-forge python=3.7
    old=$PEERS/python37/bin/python
  fi
  "$old" -m venv fluid
  fluid/bin/pip install -q -U pip wheel
  fluid/bin/pip install -q paddlepaddle==1.8.5 'protobuf<3.21' opencv-python==4.2.0.32
  touch fluid/ready
fi

if [ ! -e modern/ready ]; then
  python3 -m venv modern
  modern/bin/pip install -q torch==2.13.0 jax jaxlib pytorch-crf sklearn-crfsuite
  modern/bin/pip install -q --no-deps pylocron==0.3.0
  touch modern/ready
fi
echo "peers are in $PEERS"
