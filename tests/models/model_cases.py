"""A small model for each public operation and layer, built alike by cntkpy and by the original (Python 3.6)."""

import numpy as np

UNARY = """
    negate abs reciprocal sqrt exp log sin cos tan asin acos atan sinh cosh tanh asinh atanh square floor ceil round
    relu sigmoid elu selu leaky_relu softplus softsign alias stop_gradient zeros_like ones_like element_not hardmax
    softmax log_softmax argmax argmin flatten straight_through_impl mean_variance_normalization
"""
BINARY = """
    plus minus element_times element_divide log_add_exp pow equal not_equal less less_equal greater greater_equal
    element_max element_min element_and element_or element_xor param_relu sum mean splice squared_error
    cosine_distance binary_cross_entropy cross_entropy_with_softmax
"""


def cases(C):
    """Name -> function that builds the model."""
    L, S, Axis = C.layers, C.sequence, C.Axis

    def x(*shape, name="x", **options):
        return C.input_variable(shape, name=name, **options)

    def y(*shape):
        return x(*shape, name="y")

    def s(*shape, name="s", **options):
        return S.input_variable(shape, name=name, **options)

    def w(*shape):
        return C.parameter(init=np.cos(np.arange(np.prod(shape)) * 1.7).reshape(shape).astype(np.float32))

    def on(variable, build):
        return lambda: build(variable())

    def vector():
        return x(4)

    def cube():
        return x(2, 3, 4)

    def image():
        return x(4, 6, 5)

    def steps():
        return s(3)

    def flags(a):
        return C.greater(a[0], 0.4) + S.is_first(a) * C.less_equal(a[0], 0.4)

    def labels(*shape):
        return C.hardmax(y(*shape))

    found = {}
    for name in UNARY.split():
        found[name] = on(cube, lambda a, name=name: getattr(C, name)(a))
    for name in BINARY.split():
        found[name] = on(vector, lambda a, name=name: getattr(C, name)(a, y(4)))
    for kind in ["sum", "mean", "max", "min", "prod", "log_sum_exp", "l1", "l2", "sum_square"]:
        found["reduce_" + kind] = on(cube, lambda a, kind=kind: getattr(C, "reduce_" + kind)(a, 1))
    for kind in ["uniform", "normal", "gumbel", "bernoulli"]:
        found[kind] = on(vector, lambda a, kind=kind: a + getattr(C.random, kind)((4,), seed=3))
        found[kind + "_like"] = on(vector, lambda a, kind=kind: getattr(C.random, kind + "_like")(a, seed=3))

    def add(variable, **builders):
        found.update({name: on(variable, build) for name, build in builders.items()})

    add(
        cube,
        reduce_every=lambda a: C.reduce_sum(a),
        reduce_several=lambda a: C.reduce_max(a, [0, 2], keepdims=False),
        reduce_batch=lambda a: C.reduce_mean(a, Axis.default_batch_axis()),
        reduce_batch_and_static=lambda a: C.reduce_sum(a, [Axis.default_batch_axis(), 1]),
        reduce_all=lambda a: C.reduce_sum(a, Axis.all_axes()),
        argmax_axis=lambda a: C.argmax(a, 1),
        softmax_first=lambda a: C.softmax(a, 0),
        softmax_last=lambda a: C.softmax(a, -1),
        log_softmax_middle=lambda a: C.log_softmax(a, 1),
        elu_alpha=lambda a: C.elu(a - 0.5, 0.3),
        softplus_steep=lambda a: C.softplus(a, 3),
        hard_sigmoid=lambda a: C.hard_sigmoid(a, 1.5, 0.1),
        clip=lambda a: C.clip(a, 0.3, 0.6),
        element_select=lambda a: C.element_select(C.greater(a, 0.5), a, -1),
        cast=lambda a: C.cast(a, np.float64) * 2,
        reshape=lambda a: C.reshape(a, (4, -1)),
        reshape_part=lambda a: C.reshape(a, (2, 2), 2, 3),
        reshape_front=lambda a: C.reshape(a, 6, 0, -1),
        reshape_leading=lambda a: C.reshape(a, 1, 0, 0),
        transpose=lambda a: C.transpose(a, (1, 2, 0)),
        swapaxes=lambda a: C.swapaxes(a, 0, -1),
        expand_dims=lambda a: C.expand_dims(a, 1),
        squeeze=lambda a: C.squeeze(a[0, :, 1]),
        squeeze_axis=lambda a: C.squeeze(a[0, :, 1], 0),
        flatten_axis=lambda a: C.flatten(a, 2),
        slice=lambda a: C.slice(a, 2, 1, -1),
        slice_several=lambda a: C.slice(a, [1, 2], [1, 0], [3, 4], [1, 2]),
        slice_back=lambda a: C.slice(a, -1, 0, 4, -1),
        subscript=lambda a: a[1, ..., [0, 2]],
        splice_first=lambda a: C.splice(a, a * 2, axis=0),
        splice_new=lambda a: C.splice(a, a * 2, axis=Axis.new_leading_axis()),
        pad=lambda a: C.pad(a, [(0, 1), (1, 0), (2, 1)], constant_value=0.5),
        pad_reflect=lambda a: C.pad(a, [(0, 1), (1, 0), (2, 1)], C.ops.REFLECT_PAD),
        pad_symmetric=lambda a: C.pad(a, [(0, 1), (1, 0), (2, 1)], C.ops.SYMMETRIC_PAD),
        top_k=lambda a: C.top_k(a, 2),
        top_k_axis=lambda a: C.top_k(a, 2, 1),
        times_ranks=lambda a: C.times(a, w(3, 4, 2, 5), 2),
        times_mapped=lambda a: C.times(a, w(4, 5)),
        image_scaler=lambda a: C.image_scaler(a, 2.0, [1.0, -1.0]),
        per_dim=lambda a: C.per_dim_mean_variance_normalize(a, C.constant(0.5, (2, 3, 4)), C.constant(2.0, (2, 3, 4))),
        cross_entropy_axis=lambda a: C.cross_entropy_with_softmax(a, y(2, 3, 4), 1),
        cross_entropy_last=lambda a: C.cross_entropy_with_softmax(a, y(2, 3, 4)),
        error_axis=lambda a: C.classification_error(a, C.one_hot(C.floor(y(2, 4) * 3), 3, axis=1), 1),
        error_last=lambda a: C.classification_error(a, C.one_hot(C.floor(y(2, 3) * 4), 4)),
        fmeasure=lambda a: C.losses.fmeasure(a, y(2, 3, 4)),
        to_sequence=lambda a: C.to_sequence(a),
        to_sequence_lengths=lambda a: C.to_sequence(a, C.floor(y(1) * 2.3) + 1),
        batch_trip=lambda a: C.to_batch(C.unpack_batch(a) * 2),
    )
    add(
        vector,
        times=lambda a: C.times(a, w(4, 3)),
        times_transpose=lambda a: C.times_transpose(a, w(3, 4)),
        times_sparse=lambda a: C.times(x(4, name="words", is_sparse=True), w(4, 4)) + a,
        one_hot=lambda a: C.one_hot(C.floor(a * 3), 3),
        one_hot_sparse=lambda a: C.times(C.one_hot(C.floor(a * 3), 3, True), w(3, 2)),
        one_hot_axis=lambda a: C.one_hot(C.floor(a * 3), 3, axis=0),
        gather=lambda a: C.gather(w(3, 2), C.floor(a * 3)),
        gather_axis=lambda a: a[0] + C.gather(w(2, 3), C.constant([2, 0]), 1),
        eye_like=lambda a: C.eye_like(a, False),
        assign=lambda a: a + C.assign(w(4), w(4) * 2),
        dropout=lambda a: C.dropout(a, 0.3, seed=5),
        random_sample=lambda a: a + C.times(C.random_sample(C.abs(w(6)), 2, False, seed=4), w(6, 4)),
        inclusion_frequency=lambda a: a + C.random_sample_inclusion_frequency(C.abs(w(4)), 2, True, seed=4),
        combine=lambda a: C.combine([C.relu(a, name="first"), C.tanh(a, name="second")]),
        shared=lambda a: (lambda h: h * C.tanh(h) + h)(C.times(a, w(4, 4))),
        error=lambda a: C.classification_error(a, labels(4)),
        error_top=lambda a: C.classification_error(a, labels(4), topN=2),
        weighted_logistic=lambda a: C.weighted_binary_cross_entropy(a[0], C.round(a[1]), a[2]),
        negative_samples=lambda a: C.cosine_distance_with_negative_samples(a, y(4), 1, 2),
        Dense=L.Dense(3, C.relu, init_bias=0.1, name="dense"),
        Embedding=L.Embedding(3),
        Embedding_fixed=L.Embedding(weights=np.arange(8, dtype=np.float32).reshape(4, 2)),
        Dropout=L.Dropout(0.2, seed=3),
        Activation=L.Activation(C.tanh),
        Label=L.Label("tagged"),
        Stabilizer=L.Stabilizer(),
        LayerNormalization=L.LayerNormalization(),
        Sequential=lambda a: L.Sequential([L.For(range(2), lambda: L.Dense(4)), L.ResNetBlock(L.Dense(4))])(a),
        SequentialClique=lambda a: L.SequentialClique([L.Dense(4), L.Dense(4)])(a),
        hierarchical_softmax=lambda a: C.combine(C.hierarchical_softmax_layer(a, C.floor(y(1) * 9), 9)[:2]),
        nce=lambda a: C.nce_loss(
            w(6, 4), w(6, 1), a, C.one_hot(C.floor(y() * 6), 6, True), C.constant(1, 6), 3, seed=2
        ),
    )
    add(
        image,
        convolution=lambda a: C.convolution(w(3, 4, 3, 2), a, (4, 2, 1), auto_padding=[False, True, False]),
        convolution_groups=lambda a: C.convolution(w(6, 2, 3, 3), a, auto_padding=[False, True, True], groups=2),
        convolution_transpose=lambda a: C.convolution_transpose(w(4, 2, 3, 3), a, (2, 2, 2), auto_padding=[False]),
        pooling=lambda a: C.pooling(a, C.AVG_POOLING, (3, 2), (2, 1), [True], include_pad=True),
        pooling_ceiling=lambda a: C.pooling(a, C.MAX_POOLING, (3, 2), (2, 2), ceil_out_dim=True),
        unpooling=lambda a: C.unpooling(
            C.pooling(a, C.MAX_POOLING, (2, 2), (2, 2)), a, C.MAX_UNPOOLING, (2, 2), (2, 2)
        ),
        roipooling=lambda a: C.roipooling(
            a, C.floor(y(2, 4) * 2) + C.constant([0, 0, 2, 3]), C.MAX_POOLING, (2, 3), 1.0
        ),
        crop_manual=lambda a: C.crop_manual(a, y(4, 3, 2), 1, 2),
        crop_automatic=lambda a: C.crop_automatic(a, C.pooling(a, C.MAX_POOLING, (3, 3))),
        crop_ancestors=lambda a: (lambda b: C.crop_automatic_with_ancestors(a, C.pooling(b, 0, (3, 3)), a, b))(
            y(4, 6, 5)
        ),
        local_response=lambda a: C.local_response_normalization(a, 1, 1.5, 0.2, 0.75),
        depth_to_space=lambda a: C.depth_to_space(a, 2),
        space_to_depth=lambda a: C.space_to_depth(a[:, :, :4], 2),
        batch_normalization=lambda a: C.batch_normalization(
            a, w(4), w(4), C.constant(0.3, 4), C.constant(0.7, 4), True, running_count=C.constant(9)
        ),
        Convolution2D=lambda a: L.Convolution2D((3, 2), 3, pad=True, strides=2, activation=C.relu)(a),
        Convolution1D=lambda a: L.Convolution1D(3, 2)(C.reshape(a, (4, 30))),
        Convolution3D=lambda a: L.Convolution3D(2, 3)(C.reshape(a, (2, 2, 6, 5))),
        Convolution_flat=lambda a: L.Convolution((2, 2), 3, reduction_rank=0)(C.reshape(a, (12, 10))),
        ConvolutionTranspose2D=lambda a: L.ConvolutionTranspose2D(3, 2, strides=2, pad=True, output_shape=(12, 10))(a),
        ConvolutionTranspose1D=lambda a: L.ConvolutionTranspose1D(3, 2, strides=2)(C.reshape(a, (4, 30))),
        ConvolutionTranspose3D=lambda a: L.ConvolutionTranspose3D(2, 3)(C.reshape(a, (2, 2, 6, 5))),
        MaxPooling=lambda a: L.MaxPooling((2, 2), 2, pad=True)(a),
        AveragePooling=lambda a: L.AveragePooling((2, 3))(a),
        GlobalMaxPooling=lambda a: L.GlobalMaxPooling()(a),
        GlobalAveragePooling=lambda a: L.GlobalAveragePooling()(a),
        MaxUnpooling=lambda a: L.MaxUnpooling((2, 2), 2)(L.MaxPooling((2, 2), 2)(a), a),
        BatchNormalization=lambda a: L.BatchNormalization(map_rank=1)(a),
    )
    add(
        steps,
        past_value=lambda a: S.past_value(a, 0.5, 2),
        future_value=lambda a: S.future_value(a, y(3)),
        delay=lambda a: S.delay(a, time_step=-2),
        is_first=S.is_first,
        is_last=S.is_last,
        first=S.first,
        last=S.last,
        sequence_slice=lambda a: S.slice(a, 1, 0),
        sequence_slice_fixed=lambda a: S.slice(a, 0, 2),
        sequence_slice_both=lambda a: S.slice(a, 1, -1),
        where=lambda a: S.where(flags(a)),
        sequence_gather=lambda a: S.gather(a, flags(a)),
        sequence_scatter=lambda a: (lambda chosen: S.scatter(S.gather(a, chosen), chosen))(flags(a)),
        broadcast_as=lambda a: S.broadcast_as(y(2), a),
        reconcile=lambda a: C.reconcile_dynamic_axes(a, s(2, name="t", sequence_axis=Axis("other"))),
        sequence_sum=S.reduce_sum,
        sequence_max=S.reduce_max,
        sequence_softmax=lambda a: S.softmax(a[0]),
        unpack=lambda a: S.unpack(a, -1.0),
        unpack_bare=lambda a: S.unpack(a, 0, True),
        to_sequence_like=lambda a: C.to_sequence_like(S.unpack(a, 0, True) * 2, a),
        LSTM=lambda a: L.Recurrence(L.LSTM(4))(a),
        LSTM_full=lambda a: L.Recurrence(
            L.LSTM(2, 4, use_peepholes=True, enable_self_stabilization=True), True, 0.1, return_full_state=True
        )(a),
        GRU=lambda a: L.Fold(L.GRU(4))(a),
        RNNStep=lambda a: L.RecurrenceFrom(L.RNNStep(2))(y(2), a),
        running_sum=lambda a: L.Recurrence(C.plus)(a),
        Delay=lambda a: L.Delay(-1)(a),
        PastValueWindow=lambda a: L.PastValueWindow(2, -2)(a),
        SequentialConvolution=lambda a: L.SequentialConvolution(2, 3, pad=True)(a),
        UnfoldFrom=lambda a: L.UnfoldFrom(L.Dense(3, C.tanh), length_increase=2)(C.constant(0.1, 3), a),
        AttentionModel=lambda a: L.AttentionModel(4)(a, s(2, name="t", sequence_axis=Axis("other"))),
        edit_distance=lambda a: C.edit_distance_error(C.hardmax(a), C.hardmax(s(3, name="t")), 1, 2, 1, True, [2]),
        forward_backward=lambda a: C.forward_backward(
            C.labels_to_graph(C.one_hot(C.floor(s(name="t") * 2), 3) * 2), a, 2
        ),
        lambda_rank=lambda a: C.lambda_rank(x(1), C.floor(y(1) * 3), x(1, name="group") * 0),
        ndcg=lambda a: C.ndcg_at_1(x(1), C.floor(y(1) * 3) + 1, x(1, name="group") * 0),
        optimized_rnnstack=lambda a: C.optimized_rnnstack(a, w(56, 2), 2, 1, True),
    )
    add(lambda: x(4, dtype=np.float64), double=lambda a: C.tanh(a * C.parameter(4, 0.5, np.float64) + 1))
    add(lambda: x(2, C.FreeDimension), free=lambda a: C.reduce_sum(C.relu(a), 1))
    return found
