"""What fuses and what does not, planned for an H100 with no device."""

import numpy as np
import pytest

import tilecl as tl
from tests.graph import fuzzing, networks
from tests.graph.networks import Weights, compiled, like
from tests.graph.random_programs import convert, distances, is_nan, replaced_where, rolled_into
from tests.graph.targets import CPU, groups_of, h100, launches_of
from tests.ops.devices import with_matrix_units
from tilecl import ops
from tilecl.dsl import ir
from tilecl.dsl.analysis.accesses import volume
from tilecl.graph import turning

new = Weights("float16")
W, WIDE = new(256, 256), new(256, 1024)
ROWS = like(4096, 256)


def names(function, *args, target=None):
    groups = groups_of(tl.compile(function), *args, target=target)
    return [" ".join(site.name for site in group.sites) for group in groups]


def units(program):
    configs = (group.choice.config.items() for group in program.groups)
    return [next((v for k, v in each if k.endswith(".matrix")), "none") for each in configs]


@pytest.mark.parametrize("cpu", [False, True])
@pytest.mark.parametrize(
    ("network", "counts"), [(networks.resnet, (55, 56)), (networks.mobilenet, (54, 54))]
)
def test_a_classifier_has_at_most_one_group_for_each_layer(network, counts, cpu):
    target = CPU if cpu else None
    assert len(groups_of(compiled(network), like(1, 3, 224, 224), target=target)) == counts[cpu]


def test_a_transformer_layer_is_seven_launches_and_its_products_are_on_matrix_units():
    program = launches_of(compiled(networks.encoder), like(8, 128, 384), like(8, 1, 1, 128))
    assert len(list(program.launches)) == 7
    assert [unit != "none" for unit in units(program)] == [1, 1, 1, 0, 1, 1, 0]


def test_a_channels_first_network_runs_channels_last_on_a_gpu_alone():
    network, x = compiled(networks.resnet, blocks=(1,)), like(8, 3, 64, 64)

    def read(target):
        groups = groups_of(network, x, target=target)
        return [{operand.layout.shape for operand in group.operands} for group in groups]

    assert {(8, 16, 16, 64), (64, 3, 3, 64)} <= read(None)[3]
    assert {(8, 64, 16, 16), (64, 64, 3, 3)} <= read(CPU)[3]
    assert "none" not in units(launches_of(network, x))[2:-2]


@pytest.mark.parametrize("network", ["resnet", "dense_block", "encoder"])
def test_a_gpus_plan_of_a_small_network_gives_the_calls_results(network):
    options, *shapes = {
        "resnet": ({"blocks": (1, 1), "width": 8}, (2, 3, 20, 20)),
        "dense_block": ({"layers": 3, "growth": 8}, (2, 8, 5, 5)),
        "encoder": ({"heads": 2}, (2, 16, 32), (2, 1, 1, 16)),
    }[network]
    arrays = [Weights("float32")(*shape) for shape in shapes]
    function = compiled(getattr(networks, network), **options)
    (found,) = fuzzing.fused_for(h100().limits)(function.__wrapped__, *arrays)
    np.testing.assert_allclose(found, function.interpret(*arrays), rtol=1e-4, atol=1e-4)


def test_turned_tensors_and_packed_filters_run_on_matrix_units():
    filters = new(16, 16, 3, 3, scale=0.1)

    @tl.compile
    def function(x):
        return ops.conv2d(ops.relu(ops.conv2d(x, filters, padding=1)), filters)

    x = new(1, 16, 10, 10)
    with tl.use(with_matrix_units()):
        assert "float16[1, 10, 10, 16]" in function.prepare(x).workloads[1].signature
        np.testing.assert_allclose(function(x), function.interpret(x), atol=5e-3)


def test_a_normalization_keeps_its_rows_beside_a_product_along_its_columns():
    mixing, stem = new(24, 20, scale=0.2), new(32, 32, scale=0.2)

    @tl.compile
    def function(x):
        x = ops.matmul(x, stem)
        for _ in range(2):
            columns = ops.transpose(ops.layer_norm(x, 32), (0, 2, 1))
            mixed = ops.matmul(ops.relu(ops.matmul(columns, mixing)), mixing.T.copy())
            x = ops.add(x, ops.transpose(mixed, (0, 2, 1)))
        return x

    groups = groups_of(function, like(512, 24, 32))
    norms = [g for g in groups if any(site.name == "layer_norm" for site in g.sites)]
    assert [g.call.trace.results[0].shape for g in norms] == [(512, 24, 32)] * 2
    with tl.use(with_matrix_units()):
        x = new(3, 24, 32)
        np.testing.assert_allclose(function(x), function.interpret(x), atol=2e-2)


def test_constant_weights_whose_rows_are_not_aligned_are_turned():
    weights = new(256, 196)
    (group,) = groups_of(tl.compile(lambda x: ops.matmul(x, weights)), like(512, 256))
    assert (196, 256) in {operand.layout.shape for operand in group.operands}


def test_a_heavy_convolution_turns_its_arguments_once(monkeypatch):
    def function(x, filters):
        return ops.conv2d(x, filters, padding=1), ops.conv2d(x, filters, stride=2)

    def shapes(batch):
        groups = groups_of(tl.compile(function), like(batch, 128, 28, 28), like(128, 128, 3, 3))
        return [group.call.trace.results[0].shape for group in groups[:-2]]

    assert (shapes(64), shapes(1)) == ([(64, 28, 28, 128), (128, 3, 3, 128)], [])
    monkeypatch.setattr(turning, "_GATHERING", 1 << 30)
    x, filters = new(2, 16, 7, 9), new(16, 16, 3, 3, scale=0.1)
    with tl.use(with_matrix_units()):
        compiled = tl.compile(function)
        assert len(compiled.prepare(x, filters).launches) == 4
        for pair in zip(compiled(x, filters), compiled.interpret(x, filters), strict=True):
            np.testing.assert_allclose(*pair, atol=5e-3)


def test_a_constant_piece_of_a_concatenation_takes_no_launch():
    def function(x):
        return ops.layer_norm(ops.concatenate([W[:1], ops.matmul(x, W)]), 256)

    assert names(function, like(196, 256)) == ["matmul", "concatenate layer_norm"]


@pytest.mark.parametrize("heads", [3, 12])
def test_products_that_are_parted_into_heads_store_vectors(heads):
    def returned(x):
        return ops.transpose(ops.matmul(x, W).reshape(*x.shape[:2], -1, 32), (0, 2, 1, 3))

    layer = compiled(networks.encoder, heads=heads), like(64, 128, 384), like(64, 1, 1, 128)
    programs = launches_of(*layer), launches_of(tl.compile(returned), like(64, 128, 256))
    assert [len(program.groups) for program in programs] == [7, 1]
    assert not any("] = tilecl_to_half" in program.source for program in programs)
    x, function = new(2, 9, 256, scale=0.05), tl.compile(returned)
    with tl.use(with_matrix_units()):
        np.testing.assert_allclose(function(x), function.interpret(x), atol=5e-3)


def test_a_few_channels_are_not_turned_together_with_the_batch():
    first, second = new(3, 16, 1, 1), new(16, 16, 1, 1)

    def function(x):
        return ops.max_pool(ops.conv2d(ops.conv2d(x, second), first), 2)

    shapes = [
        g.call.trace.results[0].shape for g in groups_of(tl.compile(function), like(8, 16, 9, 10))
    ]
    assert shapes[:2] == [(8, 9, 10, 16), (8, 3, 9, 10)]


def test_a_growing_concatenation_copies_each_piece_once():
    groups = groups_of(compiled(networks.dense_block), like(1, 64, 56, 56), target=CPU)
    assert len(groups) == 13
    assert sum(site.name == "concatenate" for group in groups for site in group.sites) == 8


def test_constants_are_folded_repeats_are_shared_and_dead_calls_are_dropped():
    def function(x):
        ops.softmax(x)
        weight = ops.transpose(ops.multiply(W, 2.0))
        return ops.add(ops.matmul(x, weight), ops.matmul(x, weight))

    assert names(function, ROWS) == ["matmul add"]


def test_a_pad_and_a_transpose_go_into_loads():
    filters = new(64, 64, 3, 3)

    def function(x):
        padded = ops.pad(ops.transpose(x, (0, 3, 1, 2)), [(0, 0), (0, 0), (1, 1), (1, 1)])
        return ops.conv2d(padded, filters)

    assert names(function, like(32, 56, 56, 64)) == ["transpose pad conv2d"]


def test_a_gated_pair_of_products_is_one_loop():
    other = new(256, 1024, scale=0.5)

    def function(x):
        return ops.multiply(ops.silu(ops.matmul(x, WIDE)), ops.matmul(x, other))

    assert names(function, ROWS) == ["matmul silu matmul multiply"]


def test_a_product_whose_halves_gate_each_other_is_one_loop():
    def function(x):
        both = ops.matmul(x, WIDE)
        return ops.multiply(ops.silu(both[:, :512]), both[:, 512:])

    assert names(function, ROWS) == ["matmul silu multiply"]
    assert units(launches_of(tl.compile(function), ROWS)) != ["none"]


@pytest.mark.parametrize(
    "norm",
    [lambda x: ops.rms_norm(x, 256), lambda x: ops.layer_norm(x, 256), ops.softmax],
    ids=["rms_norm", "layer_norm", "softmax"],
)
@pytest.mark.parametrize("batch", [(), (3,)])
def test_a_matrix_vector_product_normalizes_its_own_vector(norm, batch):
    def function(x, matrix):
        return ops.matmul(norm(x), matrix.transpose(*range(len(batch)), -1, -2))

    arrays = new(*batch, 1, 256, scale=1), new(*batch, 77, 256, scale=0.1)
    assert len(list(launches_of(tl.compile(function), *arrays).launches)) == 1
    (found,) = fuzzing.fused_for(h100().limits)(function, *arrays)
    np.testing.assert_allclose(found, tl.compile(function).interpret(*arrays), atol=4e-3)


def test_a_norm_stays_apart_unless_only_matrix_vector_products_read_it():
    def twice(x, second):
        y = ops.rms_norm(x, 256)
        return ops.matmul(y, W.T), second(y)

    assert names(lambda x: ops.matmul(ops.rms_norm(x, 256), W.T), ROWS) == ["rms_norm", "matmul"]
    assert names(twice, like(1, 256), ops.sort) == ["rms_norm", "matmul", "sort"]
    assert names(twice, like(1, 256), lambda y: ops.matmul(y, W[:64].T)) == ["rms_norm matmul"] * 2


def test_the_sum_of_two_short_products_is_one_loop():
    def function(x, y):
        return ops.add(ops.matmul(x, WIDE[: x.shape[1]]), ops.matmul(y, -WIDE[: x.shape[1]]))

    assert len(names(function, *[like(65536, 64)] * 2)) == 1
    assert len(names(function, *[like(1 << 20, 256)] * 2)) == 2
    x, y, compiled = new(40, 32), new(40, 32), tl.compile(function)
    with tl.use(with_matrix_units()):
        assert len(compiled.prepare(x, y).launches) == 1
        np.testing.assert_allclose(compiled(x, y), compiled.interpret(x, y), 2e-3, 3e-2)


def test_a_scaled_input_is_the_prologue_of_a_thin_product_alone():
    def function(x, scales, width):
        return ops.matmul(ops.multiply(x, scales), WIDE[:, :width].copy())

    x, scales = like(64, 3136, 256), like(64, 1, 256)
    assert names(function, x, scales, 32) == ["multiply matmul"]
    assert names(function, x, scales, 256) == ["multiply", "matmul"]


def test_a_small_product_of_means_is_one_launch():
    filters = new(12, 256, 1, 1, scale=0.5)

    def function(x):
        return ops.silu(ops.conv2d(ops.mean(x, (2, 3), True), filters))

    x = new(1, 256, 20, 20)
    assert len(list(launches_of(tl.compile(function), x).launches)) == 1
    assert names(function, like(64, 256, 20, 20)) == ["mean", "conv2d silu"]
    (found,) = fuzzing.fused_for(h100().limits)(function, x)
    np.testing.assert_allclose(found, tl.compile(function).interpret(x), atol=2e-3)


def test_scaled_factors_stay_on_matrix_units():
    def function(q, k):
        return ops.matmul(ops.multiply(q, 0.25), ops.multiply(k, 0.25).T)

    assert names(function, ROWS, ROWS) == ["multiply multiply matmul"]
    assert units(launches_of(tl.compile(function), ROWS, ROWS)) != ["none"]


def test_an_overwriting_scatter_is_an_epilogue():
    def function(cache, x, at: tl.Scalar):
        rolled_into(cache, ops.matmul(x, W), at, True)

    assert names(function, ROWS, like(4, 256), 3) == ["matmul rolled_into"]


def test_costly_work_is_not_repeated():
    assert names(lambda x: ops.matmul(ops.gelu(x), WIDE), ROWS) == ["gelu", "matmul"]
    assert names(lambda x: ops.matmul(ops.matmul(x, W), W), ROWS) == ["matmul", "matmul"]
    assert names(lambda x: ops.softmax(ops.tanh(x)), ROWS) == ["tanh softmax"]
    assert names(lambda x: ops.softmax(ops.tanh(x)), like(2048, 65536)) == ["tanh", "softmax"]


def test_a_product_stores_no_wider_copies_for_a_norm_that_follows():
    def function(x):
        y = convert(ops.matmul(x, W), "float32")
        return ops.divide(y, ops.sqrt(ops.mean(ops.multiply(y, y), -1, keepdims=True)))

    assert names(function, ROWS) == ["matmul", "convert multiply mean sqrt divide"]
    sorting = names(lambda x: ops.sort(convert(ops.matmul(x, W), "float32")), ROWS)
    assert sorting == ["matmul convert", "sort"]


def test_a_value_is_kept_wide_only_if_all_its_uses_see_that():
    def swish(x):
        y = ops.matmul(x, W)
        return ops.multiply(y, ops.sigmoid(y))

    [group] = groups_of(tl.compile(swish), ROWS)
    nodes = group.call.trace.program.loops[0].nodes
    assert sum(isinstance(n, ir.Apply) and n.dtype == "float16" for n in nodes) == 1

    def shifted(x):
        y = ops.multiply(x, 0.3)
        return ops.subtract(y, ops.max(y, 0))

    for target in CPU, h100().limits:
        (found,) = fuzzing.fused_for(target)(shifted, new(40, 7))
        assert not found.max(0).any()


def test_scores_with_two_biases_run_in_one_pass():
    def function(q, by_head, by_window):
        scores = ops.add(ops.add(ops.matmul(q, q.transpose(0, 1, 3, 2)), by_head), by_window)
        return ops.matmul(ops.softmax(scores), q)

    assert len(names(function, like(64, 3, 49, 32), like(3, 49, 49), like(64, 1, 49, 49))) == 1


def test_a_group_norm_runs_channels_last_between_convolutions():
    first, second, gain = new(32, 8, 1, 1), new(8, 32, 1, 1, scale=0.2), new(32, 1, 1)

    def function(x):
        y = ops.conv2d(x, first)
        normal = ops.layer_norm(y.reshape(2, 4, -1), y.size // 8).reshape(y.shape)
        return ops.conv2d(ops.silu(ops.add(ops.multiply(normal, gain), gain)), second)

    x, compiled = new(2, 8, 16, 17), tl.compile(function)
    groups = groups_of(compiled, x)
    assert [group.call.trace.results[0].shape for group in groups[:-1]] == [(2, 16, 17, 32)] * 2
    with tl.use(with_matrix_units()):
        np.testing.assert_allclose(compiled(x), compiled.interpret(x), atol=2e-2)


def test_a_softmax_that_is_also_returned_stays_apart():
    def function(q, k):
        weights = ops.softmax(ops.matmul(q, k.T))
        return ops.matmul(weights, k), weights

    assert names(function, like(512, 64), like(512, 64)) == ["matmul", "softmax", "matmul"]


def guarded_attention(q, k, v, mask):
    weights = ops.softmax(ops.add(ops.matmul(q, k.T), mask))
    return ops.matmul(replaced_where(is_nan(weights), np.zeros((), q.dtype), weights), v)


@pytest.mark.parametrize("on_units", [False, True])
def test_a_softmax_whose_nans_are_zeroed_runs_in_one_pass(on_units):
    q, k, v, mask = new(16, 16), new(24, 16)[::-1].copy(), new(24, 16), new(16, 24)
    mask[1], mask[2, :20], mask[3, 5], mask[4, 23] = -np.inf, -np.inf, np.nan, np.inf
    function = tl.compile(guarded_attention)
    with tl.use(with_matrix_units() if on_units else None):
        assert len(function.prepare(q, k, v, mask).launches) == 1
        found = function(q, k, v, mask)
        np.testing.assert_allclose(found, function.interpret(q, k, v, mask), atol=1e-2)
        assert not found[[1, 3, 4]].any()
        v[7, 2], mask[1] = np.inf, 0
        assert np.isnan(function(q, k, v, mask)[3:5]).nonzero()[1].tolist() == [2, 2]


def test_a_returned_test_for_nan_sees_what_would_be_stored():
    def function(x):
        return is_nan(ops.multiply(ops.multiply(x, x), 0.0))

    assert tl.compile(function)(np.array([3, 300], "float16")).tolist() == [False, True]


@pytest.mark.parametrize("index", [0, -1])
def test_only_the_rows_that_are_read_are_computed(index):
    def function(x):
        y = ops.matmul(ops.layer_norm(ops.matmul(x, W), 256), WIDE)
        return ops.softmax(ops.take(y, np.array(index), 1, "wrap"))

    x = new(2, 50, 256, scale=0.05)
    loops = [group.call.trace.program.loops[0] for group in groups_of(tl.compile(function), x)]
    assert [volume(loop.axes) for loop in loops] == [2 * 256, 2, 2 * 1024, 2]
    (found,) = fuzzing.fused_for(CPU)(function, x)
    np.testing.assert_allclose(found, tl.compile(function).interpret(x), atol=2e-2)


def test_a_sum_of_constants_within_a_kernel_is_folded():
    centres = Weights("float32")(64, 256)
    function, x = tl.compile(lambda x: distances(x, centres)), like(4096, 256, dtype="float32")
    assert len(list(launches_of(function, x).launches)) == 1
    assert groups_of(function, x)[0].call.signature.count("float32[64]") == 1


@pytest.mark.parametrize(("dtype", "zero", "launches"), [("int8", 0, 1), ("uint8", 131, 2)])
def test_the_sums_of_quantized_weights_are_folded(dtype, zero, launches):
    rng, shape = np.random.default_rng(0), (1, 6, 6, 32)
    codes = [rng.integers(0, 256, each).astype(dtype) for each in (shape, (16, 3, 3, 32))]

    def function(x):
        weight = tl.tensor(codes[1], quant=tl.Quant(0.01, zero))
        return ops.conv2d(x, weight, padding=1, layout="NHWC", out_quant=tl.Quant(0.3, 100))

    with tl.use(with_matrix_units()):
        x, compiled = tl.tensor(codes[0], quant=tl.Quant(0.02, 7)), tl.compile(function)
        assert len(compiled.prepare(x).launches) == launches
        np.testing.assert_array_equal(compiled(x), compiled.interpret(x))


def test_a_loop_that_fusion_does_not_understand_stays_whole():
    assert names(lambda x: ops.relu(ops.sort(ops.abs(x))), ROWS) == ["abs", "sort", "relu"]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_quantized_results_equal_those_of_the_calls(dtype):
    def function(x, y):
        scaled = ops.divide(ops.add(ops.multiply(x, y), 0.1), 3.0)
        return ops.quantize(scaled, tl.Quant(2.0**-14, 0), "int16")

    x, y = (tl.tensor(Weights(dtype)(4099, scale=scale)) for scale in (1, 0.7))
    assert len(tl.compile(function).prepare(x, y).launches) == 1
    np.testing.assert_array_equal(tl.compile(function)(x, y), function(x, y))
