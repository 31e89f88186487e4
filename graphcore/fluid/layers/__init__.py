"""The layers. Each appends ops, whose meaning is in the file of the same name under `graphcore/optypes`."""

import inspect as _inspect

from graphcore.program.rollback import all_or_nothing as _all_or_nothing

# Each name is spelled out, so that editors and type checkers see exactly the public ones.
# ruff: isort: skip_file
# fmt: off
from graphcore.fluid.layers._control.arrays import (
    array_length as array_length, array_read as array_read, array_write as array_write, create_array as create_array,
    is_empty as is_empty, tensor_array_to_tensor as tensor_array_to_tensor,
)
from graphcore.fluid.layers._control.beams import (
    beam_search as beam_search, beam_search_decode as beam_search_decode, gather_tree as gather_tree,
)
from graphcore.fluid.layers._control.branches import (
    ConditionalBlock as ConditionalBlock, Switch as Switch, case as case, cond as cond, switch_case as switch_case,
)
from graphcore.fluid.layers._control.callbacks import Print as Print, load as load, py_func as py_func
from graphcore.fluid.layers._control.decode_helpers import (
    BasicDecoder as BasicDecoder, DecodeHelper as DecodeHelper, GreedyEmbeddingHelper as GreedyEmbeddingHelper,
    SampleEmbeddingHelper as SampleEmbeddingHelper, TrainingHelper as TrainingHelper,
)
from graphcore.fluid.layers._control.decoding import (
    BeamSearchDecoder as BeamSearchDecoder, Decoder as Decoder, dynamic_decode as dynamic_decode,
)
from graphcore.fluid.layers._control.dynamic_rnn import DynamicRNN as DynamicRNN
from graphcore.fluid.layers._control.loops import While as While, while_loop as while_loop
from graphcore.fluid.layers._control.rank_tables import (
    array_to_lod_tensor as array_to_lod_tensor, lod_rank_table as lod_rank_table,
    lod_tensor_to_array as lod_tensor_to_array, max_sequence_len as max_sequence_len,
    reorder_lod_tensor_by_rank as reorder_lod_tensor_by_rank, shrink_memory as shrink_memory,
)
from graphcore.fluid.layers._control.readers import (
    create_py_reader_by_data as create_py_reader_by_data, double_buffer as double_buffer, py_reader as py_reader,
    read_file as read_file,
)
from graphcore.fluid.layers._control.row_branches import (
    IfElse as IfElse, merge_lod_tensor as merge_lod_tensor, split_lod_tensor as split_lod_tensor,
)
from graphcore.fluid.layers._control.static_rnn import StaticRNN as StaticRNN, rnn as rnn
from graphcore.fluid.layers._convolution.convolution import (
    conv2d as conv2d, conv2d_transpose as conv2d_transpose, conv3d as conv3d, conv3d_transpose as conv3d_transpose,
)
from graphcore.fluid.layers._convolution.images import (
    image_resize as image_resize, image_resize_short as image_resize_short, interpolate as interpolate, pad2d as pad2d,
    pixel_shuffle as pixel_shuffle, prelu as prelu, resize_bilinear as resize_bilinear,
    resize_nearest as resize_nearest, resize_trilinear as resize_trilinear, shuffle_channel as shuffle_channel,
)
from graphcore.fluid.layers._convolution.patches import (
    random_crop as random_crop, space_to_depth as space_to_depth, temporal_shift as temporal_shift, unfold as unfold,
)
from graphcore.fluid.layers._convolution.pooling import (
    adaptive_pool2d as adaptive_pool2d, adaptive_pool3d as adaptive_pool3d, maxout as maxout, pool2d as pool2d,
    pool3d as pool3d,
)
from graphcore.fluid.layers._convolution.warping import (
    affine_grid as affine_grid, deformable_conv as deformable_conv, grid_sampler as grid_sampler,
)
from graphcore.fluid.layers._detection.boxes import (
    box_clip as box_clip, box_coder as box_coder, iou_similarity as iou_similarity,
    polygon_box_transform as polygon_box_transform,
)
from graphcore.fluid.layers._detection.matching import (
    bipartite_match as bipartite_match, target_assign as target_assign,
)
from graphcore.fluid.layers._detection.precision import detection_map as detection_map
from graphcore.fluid.layers._detection.priors import density_prior_box as density_prior_box, prior_box as prior_box
from graphcore.fluid.layers._detection.proposals import (
    anchor_generator as anchor_generator, box_decoder_and_assign as box_decoder_and_assign,
    collect_fpn_proposals as collect_fpn_proposals, distribute_fpn_proposals as distribute_fpn_proposals,
    generate_proposals as generate_proposals, retinanet_detection_output as retinanet_detection_output,
)
from graphcore.fluid.layers._detection.region_targets import (
    generate_mask_labels as generate_mask_labels, generate_proposal_labels as generate_proposal_labels,
    retinanet_target_assign as retinanet_target_assign, rpn_target_assign as rpn_target_assign,
)
from graphcore.fluid.layers._detection.roi_pooling import (
    deformable_roi_pooling as deformable_roi_pooling, prroi_pool as prroi_pool, psroi_pool as psroi_pool,
    roi_align as roi_align, roi_perspective_transform as roi_perspective_transform, roi_pool as roi_pool,
)
from graphcore.fluid.layers._detection.ssd import (
    detection_output as detection_output, multi_box_head as multi_box_head, ssd_loss as ssd_loss,
)
from graphcore.fluid.layers._detection.suppression import (
    locality_aware_nms as locality_aware_nms, matrix_nms as matrix_nms, multiclass_nms as multiclass_nms,
)
from graphcore.fluid.layers._detection.yolo import yolo_box as yolo_box, yolov3_loss as yolov3_loss
from graphcore.fluid.layers._elementwise.activations import (
    abs as abs, acos as acos, asin as asin, atan as atan, brelu as brelu, ceil as ceil, cos as cos, elu as elu,
    erf as erf, exp as exp, floor as floor, gelu as gelu, hard_shrink as hard_shrink, hard_sigmoid as hard_sigmoid,
    hard_swish as hard_swish, leaky_relu as leaky_relu, log as log, log1p as log1p, log_softmax as log_softmax,
    logsigmoid as logsigmoid, mish as mish, reciprocal as reciprocal, relu as relu, relu6 as relu6, round as round,
    rsqrt as rsqrt, selu as selu, sigmoid as sigmoid, sign as sign, sin as sin, soft_relu as soft_relu,
    softmax as softmax, softplus as softplus, softshrink as softshrink, softsign as softsign, sqrt as sqrt,
    square as square, stanh as stanh, swish as swish, tanh as tanh, tanh_shrink as tanh_shrink,
    thresholded_relu as thresholded_relu,
)
from graphcore.fluid.layers._elementwise.arithmetic import (
    addcmul as addcmul, cast as cast, clamp as clamp, clip as clip, elementwise_add as elementwise_add,
    elementwise_div as elementwise_div, elementwise_floordiv as elementwise_floordiv,
    elementwise_max as elementwise_max, elementwise_min as elementwise_min, elementwise_mod as elementwise_mod,
    elementwise_mul as elementwise_mul, elementwise_pow as elementwise_pow, elementwise_sub as elementwise_sub,
    pow as pow, scale as scale, sum as sum, sums as sums,
)
from graphcore.fluid.layers._elementwise.comparisons import (
    allclose as allclose, elementwise_equal as elementwise_equal, equal as equal, greater_equal as greater_equal,
    greater_than as greater_than, has_inf as has_inf, has_nan as has_nan, isfinite as isfinite,
    less_equal as less_equal, less_than as less_than, logical_and as logical_and, logical_not as logical_not,
    logical_or as logical_or, logical_xor as logical_xor, not_equal as not_equal,
)
from graphcore.fluid.layers._lambda_position import lambda_layer as lambda_layer
from graphcore.fluid.layers._matmul.dense import (
    addmm as addmm, bilinear_tensor_product as bilinear_tensor_product, bmm as bmm, dot as dot, fc as fc,
    fsp_matrix as fsp_matrix, kron as kron, matmul as matmul, mul as mul, trace as trace,
)
from graphcore.fluid.layers._matmul.vectors import (
    add_position_encoding as add_position_encoding, cross as cross, diag_embed as diag_embed,
    index_sample as index_sample, spectral_norm as spectral_norm, t as t,
)
from graphcore.fluid.layers._nn.class_losses import (
    bpr_loss as bpr_loss, center_loss as center_loss, cross_entropy as cross_entropy, dice_loss as dice_loss,
    label_smooth as label_smooth, npair_loss as npair_loss, sigmoid_focal_loss as sigmoid_focal_loss,
    softmax_with_cross_entropy as softmax_with_cross_entropy,
)
from graphcore.fluid.layers._nn.click_through import (
    continuous_value_model as continuous_value_model, data_norm as data_norm, filter_by_instag as filter_by_instag,
    hash as hash,
)
from graphcore.fluid.layers._nn.distributions import (
    Categorical as Categorical, MultivariateNormalDiag as MultivariateNormalDiag, Normal as Normal, Uniform as Uniform,
)
from graphcore.fluid.layers._nn.dropouts import dropout as dropout
from graphcore.fluid.layers._nn.embeddings import (
    embedding as embedding, get_tensor_from_selected_rows as get_tensor_from_selected_rows,
    merge_selected_rows as merge_selected_rows,
)
from graphcore.fluid.layers._nn.losses import (
    huber_loss as huber_loss, kldiv_loss as kldiv_loss, log_loss as log_loss, margin_rank_loss as margin_rank_loss,
    mse_loss as mse_loss, rank_loss as rank_loss,
    sigmoid_cross_entropy_with_logits as sigmoid_cross_entropy_with_logits, smooth_l1 as smooth_l1,
    square_error_cost as square_error_cost, teacher_student_sigmoid_loss as teacher_student_sigmoid_loss,
)
from graphcore.fluid.layers._nn.metrics import accuracy as accuracy, mean_iou as mean_iou
from graphcore.fluid.layers._nn.normalization import (
    affine_channel as affine_channel, batch_norm as batch_norm, group_norm as group_norm, inplace_abn as inplace_abn,
    instance_norm as instance_norm, layer_norm as layer_norm, lrn as lrn,
)
from graphcore.fluid.layers._nn.sampled_losses import (
    hsigmoid as hsigmoid, nce as nce, sampled_softmax_with_cross_entropy as sampled_softmax_with_cross_entropy,
)
from graphcore.fluid.layers._sequence.cells import GRUCell as GRUCell, LSTMCell as LSTMCell, RNNCell as RNNCell
from graphcore.fluid.layers._sequence.crf import (
    crf_decoding as crf_decoding, crf_marginals as crf_marginals, crf_nbest as crf_nbest,
    linear_chain_crf as linear_chain_crf, partial_label_crf as partial_label_crf,
)
from graphcore.fluid.layers._sequence.ctc import ctc_greedy_decoder as ctc_greedy_decoder, warpctc as warpctc
from graphcore.fluid.layers._sequence.editing import (
    sequence_concat as sequence_concat, sequence_expand as sequence_expand, sequence_expand_as as sequence_expand_as,
    sequence_reshape as sequence_reshape, sequence_reverse as sequence_reverse, sequence_scatter as sequence_scatter,
    sequence_slice as sequence_slice,
)
from graphcore.fluid.layers._sequence.padding import (
    lod_append as lod_append, lod_reset as lod_reset, sequence_mask as sequence_mask, sequence_pad as sequence_pad,
    sequence_unpad as sequence_unpad,
)
from graphcore.fluid.layers._sequence.pooling import (
    sequence_first_step as sequence_first_step, sequence_last_step as sequence_last_step,
    sequence_pool as sequence_pool, sequence_softmax as sequence_softmax,
)
from graphcore.fluid.layers._sequence.recurrent import (
    dynamic_gru as dynamic_gru, dynamic_lstm as dynamic_lstm, dynamic_lstmp as dynamic_lstmp, gru_unit as gru_unit,
    lstm_unit as lstm_unit,
)
from graphcore.fluid.layers._sequence.scoring import (
    auc as auc, chunk_eval as chunk_eval, edit_distance as edit_distance,
)
from graphcore.fluid.layers._sequence.stacked_lstm import lstm as lstm
from graphcore.fluid.layers._sequence.tag_schemes import crf_allowed_transitions as crf_allowed_transitions
from graphcore.fluid.layers._sequence.windows import (
    im2sequence as im2sequence, row_conv as row_conv, sequence_conv as sequence_conv,
    sequence_enumerate as sequence_enumerate,
)
from graphcore.fluid.layers._tensor.creation import (
    assign as assign, create_global_var as create_global_var, create_parameter as create_parameter,
    create_tensor as create_tensor, fill_constant as fill_constant,
    fill_constant_batch_size_like as fill_constant_batch_size_like, full as full, full_like as full_like,
    increment as increment, ones as ones, ones_like as ones_like, zeros as zeros, zeros_like as zeros_like,
)
from graphcore.fluid.layers._tensor.grids import (
    arange as arange, diag as diag, eye as eye, linspace as linspace, meshgrid as meshgrid, range as range,
    tril as tril, triu as triu,
)
from graphcore.fluid.layers._tensor.indexing import (
    gather as gather, gather_nd as gather_nd, index_select as index_select, multiplex as multiplex, one_hot as one_hot,
    scatter as scatter, scatter_nd as scatter_nd, scatter_nd_add as scatter_nd_add, shard_index as shard_index,
)
from graphcore.fluid.layers._tensor.inputs import data as data
from graphcore.fluid.layers._tensor.joining import concat as concat, split as split, stack as stack, unstack as unstack
from graphcore.fluid.layers._tensor.reductions import (
    clip_by_norm as clip_by_norm, cos_sim as cos_sim, cumsum as cumsum, dist as dist, l2_normalize as l2_normalize,
    logsumexp as logsumexp, mean as mean, reduce_all as reduce_all, reduce_any as reduce_any, reduce_max as reduce_max,
    reduce_mean as reduce_mean, reduce_min as reduce_min, reduce_prod as reduce_prod, reduce_sum as reduce_sum,
)
from graphcore.fluid.layers._tensor.sampling import (
    gaussian_random as gaussian_random, gaussian_random_batch_size_like as gaussian_random_batch_size_like,
    randint as randint, randn as randn, randperm as randperm, sampling_id as sampling_id,
    uniform_random as uniform_random, uniform_random_batch_size_like as uniform_random_batch_size_like,
)
from graphcore.fluid.layers._tensor.searching import (
    argmax as argmax, argmin as argmin, argsort as argsort, nonzero as nonzero, similarity_focus as similarity_focus,
    topk as topk, unique as unique, unique_with_counts as unique_with_counts, where as where,
)
from graphcore.fluid.layers._tensor.shapes import (
    expand as expand, expand_as as expand_as, flatten as flatten, rank as rank, reshape as reshape, shape as shape,
    size as size, squeeze as squeeze, transpose as transpose, unsqueeze as unsqueeze,
)
from graphcore.fluid.layers._tensor.slicing import (
    crop as crop, crop_tensor as crop_tensor, flip as flip, pad as pad, pad_constant_like as pad_constant_like,
    reverse as reverse, roll as roll, slice as slice, strided_slice as strided_slice,
)
from graphcore.fluid.layers.learning_rate_scheduler import (
    _decay_step_counter as _decay_step_counter, autoincreased_step_counter as autoincreased_step_counter,
    cosine_decay as cosine_decay, exponential_decay as exponential_decay, inverse_time_decay as inverse_time_decay,
    linear_lr_warmup as linear_lr_warmup, natural_exp_decay as natural_exp_decay, noam_decay as noam_decay,
    piecewise_decay as piecewise_decay, polynomial_decay as polynomial_decay,
)
# fmt: on

_layers = {name: item for name, item in globals().items() if _inspect.isfunction(item) and not name.startswith("_")}
globals().update({name: _all_or_nothing(layer) for name, layer in _layers.items()})
