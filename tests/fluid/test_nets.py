import numpy as np
import pytest
from support import check_gradients, evaluate, started

from graphcore import fluid
from graphcore.errors import ProgramError

Q, K, V = (np.random.default_rng(0).standard_normal(shape) for shape in [(2, 3, 4), (2, 5, 4), (2, 5, 6)])


def test_glu():
    np.testing.assert_allclose(evaluate(fluid.nets.glu, x=V), V[..., :3] / (1 + np.exp(-V[..., 3:])))


def test_attention_with_one_head():
    weights = np.exp(Q @ K.swapaxes(1, 2) / 2)
    y = evaluate(fluid.nets.scaled_dot_product_attention, q=Q, k=K, v=V)
    np.testing.assert_allclose(y, weights / weights.sum(2, keepdims=True) @ V)


def test_attention_with_several_heads_takes_any_length():
    inputs = [fluid.data(name, [-1, -1, width], "float64") for name, width in zip("qkv", (4, 4, 6), strict=True)]
    y = fluid.nets.scaled_dot_product_attention(*inputs, num_heads=2, dropout_rate=0.1)
    assert started().run(feed={"q": Q, "k": K, "v": V}, fetch_list=[y])[0].shape == (2, 3, 6)
    check_gradients(lambda *qkv: fluid.nets.scaled_dot_product_attention(*qkv, num_heads=2), q=Q, k=K, v=V)
    with pytest.raises(ProgramError, match="among 4 heads"):
        fluid.nets.scaled_dot_product_attention(*inputs, num_heads=4)


def test_img_conv_group_takes_a_setting_for_each_convolution():
    x = fluid.data("x", [-1, 3, 8, 8])
    settings = {"conv_act": "relu", "conv_with_batchnorm": [True, False], "conv_batchnorm_drop_rate": 0.5}
    assert fluid.nets.img_conv_group(x, [4, 5], 2, pool_stride=2, **settings).shape == (-1, 5, 4, 4)
    types = " ".join(op.type for op in fluid.default_main_program().global_block().ops)
    assert types == "conv2d elementwise_add batch_norm relu dropout conv2d elementwise_add relu pool2d"
    with pytest.raises(ProgramError, match="each of 3 convolutions"):
        fluid.nets.img_conv_group(x, [4, 5, 6], 2, **settings)
