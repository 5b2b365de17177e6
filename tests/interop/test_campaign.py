"""Campaign files expand to workloads, and a mistake is named before anything is tuned."""

import sys
from pathlib import Path

import numpy as np
import pytest

import tilecl as tl
from tilecl import ops
from tilecl.interop import campaign

POOL = """
[[workload]]
op = "max_pool"
inputs = [{ shape = [1, 4, 9, 9], dtype = "float32" }]
params = { window = 3, stride = 2, padding = 1 }
"""
KERNELS = """
import tilecl as tl
print("importing")

@tl.kernel
def scale(x, factor, y):
    z = tl.empty(x.shape, x.dtype)
    for i in tl.tile(x.shape[0]):
        z[i] = x[i] * factor {sign} y[i]
    return z

def helper(x):
    return x
"""
SCALE = """
[[workload]]
op = "my_kernels:scale"
dtypes = ["float32"]
inputs = [{ shape = [5] }, { shape = [7] }]
params = { factor = 2.0 }
"""


@pytest.fixture
def read(tmp_path):
    def read(text, **saving):
        (tmp_path / "layers.toml").write_text(text, **saving)
        return campaign.read(tmp_path / "layers.toml")

    return read


def pool(shape=(1, 4, 9, 9), dtype="float32"):
    return ops.max_pool.workload(np.empty(shape, dtype), 3, 2, 1)


def test_a_workload_is_the_one_that_a_call_makes(read):
    assert read(POOL) == [pool()]


@pytest.mark.parametrize(
    "lists",
    [
        'inputs = [{ shapes = [[1, 4, 9, 9], [2, 3, 8]], dtypes = ["float32", "float16"] }]',
        'shapes = [[1, 4, 9, 9], [2, 3, 8]]\ndtypes = ["float32", "float16"]',
        'inputs = [{ shapes = [[1, 4, 9, 9], [2, 3, 8]] }]\ndtypes = ["float32", "float16"]',
    ],
)
def test_lists_expand_to_every_combination(read, lists):
    found = read(POOL.replace(POOL.splitlines()[3], lists))
    expected = {pool(s, d) for s in ((1, 4, 9, 9), (2, 3, 8)) for d in ("float32", "float16")}
    assert len(found) == 4 and set(found) == expected


def test_a_workloads_dtypes_move_its_inputs_in_step(read):
    found = read("""
        [[workload]]
        op = "depthwise_conv2d"
        dtypes = ["float32", "float16"]
        inputs = [{ shape = [1, 4, 9, 9] }, { shape = [4, 1, 3, 3] }]
    """)
    assert found == [
        ops.depthwise_conv2d.workload(np.empty((1, 4, 9, 9), dtype), np.empty((4, 1, 3, 3), dtype))
        for dtype in ("float32", "float16")
    ]


def test_inputs_and_params_carry_quantization(read):
    (workload,) = read("""
        [[workload]]
        op = "mean"
        inputs = [{ shape = [2], dtype = "uint8", quant = { scale = 0.5, zero_point = 128 } }]
        params = { axis = [0], out_quant = { scale = 0.25, zero_point = 1 } }
    """)
    # The mean of 1.0 and 3.0, in steps of 0.25 from 1.
    assert workload.interpret(np.array([130, 134], "uint8")).numpy() == 9


def test_inputs_of_one_name_form_a_list(read):
    (workload,) = read("""
        [[workload]]
        op = "concatenate"
        dtypes = ["int32"]
        inputs = [{ name = "tensors", shape = [1] }, { name = "tensors", shape = [2] }]
    """)
    assert workload.interpret(np.int32([1]), np.int32([2, 3])).tolist() == [1, 2, 3]


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read(POOL.replace("float32", "Float32"), encoding="utf-8-sig", newline="\r\n") == [
        pool()
    ]


def test_an_ops_name_takes_any_letter_case(read):
    assert read(POOL.replace("max_pool", "Max_Pool")) == [pool()]


def test_each_campaign_finds_the_module_beside_it(tmp_path, capfd):
    x, y, path = np.ones(5, "float32"), np.ones(7, "float32"), sys.path[:]
    for folder, sign, expected in (("a", "+", 3), ("b", "-", 1)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "my_kernels.py").write_text(KERNELS.format(sign=sign))
        (tmp_path / folder / "layers.toml").write_text(SCALE)
        (workload,) = campaign.read(tmp_path / folder / "layers.toml")
        assert workload.interpret(x, y).tolist() == [expected] * 5
    assert sys.path == path
    assert capfd.readouterr() == ("", "importing\n" * 2)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inputs", "input", "unknown key 'input'; did you mean 'inputs'?"),
        ("shape", "shap", "inputs[0]: unknown key 'shap'; did you mean 'shape'?"),
        ("stride", "strid", "params: unknown key 'strid'; did you mean 'stride'?"),
        ('"max_pool"', '"maxpool"', "op: there is no op 'maxpool'; did you mean 'max_pool'?"),
        ("float32", "flaot32", "inputs[0].dtype: 'flaot32' is no dtype; did you mean 'float32'?"),
        ("float32", "half", "did you mean 'float16'?"),
        ('"float32"', '["float32"]', "for several, write 'dtypes'"),
        ("[1, 4, 9, 9]", "[[1, 4, 9, 9]]", "for several, write 'shapes'"),
        ("9, 9", "9, -9", "inputs[0].shape[3]: -9 is not 0 or more"),
        ("9, 9", '9, "9"', "inputs[0].shape[3]: '9' is not a whole number"),
        ("9, 9", "9, true", "inputs[0].shape[3]: True is not a whole number"),
        ("9, 9", f"9, {2**62}", "elements"),
        ("shape = [1, 4, 9, 9]", "shapes = []", "inputs[0].shapes: [] is not a list of one"),
        (', dtype = "float32"', "", "inputs[0] lacks the key 'dtype'"),
        ("dtype =", "shapes = [[1]], dtype =", "has both 'shape' and 'shapes'"),
        ("params", 'dtypes = ["int8"]\nparams', "'dtypes' has no effect"),
        ("dtype =", "quant = { scal = 1 }, dtype =", "quant: unknown key 'scal'; did you mean"),
        ("dtype =", "quant = { scale = -1 }, dtype =", "inputs[0].quant: scale=-1"),
        ("dtype =", "quant = {}, dtype =", "inputs[0].quant: the key 'scale' is missing"),
        ("}]", '}, { shape = [], dtype = "int8" }]', "inputs: there are 2, and it takes 1"),
        ('op = "max_pool"', "", "the key 'op' is missing"),
        ("window = 3, ", "", "'window' is missing"),
        ("window = 3", "window = 0", "window"),
        ("window = 3", "window = 1979-05-27", "window"),
        ("max_pool", "my_kernel:scale", "there is no module 'my_kernel'"),
        ("max_pool", "my_kernels:scal", "did you mean 'scale'?"),
        ("max_pool", "my_kernels:helper", "is not a function marked @tl.kernel"),
        ("max_pool", "broken:scale", "importing 'broken' raised ZeroDivisionError"),
    ],
)
def test_a_mistake_names_the_file_the_workload_and_the_key(read, tmp_path, old, new, message):
    (tmp_path / "my_kernels.py").write_text(KERNELS.format(sign="+"))
    (tmp_path / "broken.py").write_text("1 / 0")
    with pytest.raises(tl.ArgumentError) as refusal:
        read(POOL + POOL.replace(old, new))
    assert str(refusal.value).startswith(f"{tmp_path / 'layers.toml'}: workload 2")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", r"has no \[\[workload\]\]"),
        (POOL.replace("workload", "workloads"), "did you mean 'workload'"),
        (POOL.replace("[[workload]]", "[workload]"), r"begin each with \[\[workload\]\]"),
        (POOL.replace("= 3", "= "), "not valid TOML.*line 5"),
        (POOL.replace("op = ", "op =\xa0"), r"not valid TOML.*line 3.*op =\\xa0"),
        ("a = " + "[" * 5000, "not valid TOML"),
        (POOL.replace("shape = [1, 4, 9, 9]", f"shapes = {[[1]] * 10001}"), "limit is 10,000"),
    ],
    ids=["empty", "plural", "one table", "syntax", "no-break space", "deep", "too many"],
)
def test_a_mistake_in_the_whole_file(read, text, message):
    with pytest.raises(tl.ArgumentError, match=f"layers.toml: .*{message}"):
        read(text)


def test_another_encoding_is_named(read):
    with pytest.raises(tl.ArgumentError, match="save it as UTF-8"):
        read(POOL, encoding="utf-16")


def test_all_mistakes_are_named_at_once(read):
    with pytest.raises(tl.ArgumentError, match=r"workload 1 .*\n.*workload 3 "):
        read(POOL.replace("stride", "step") + POOL + POOL.replace("padding", "pad"))


def test_the_example_reads():
    found = campaign.read(Path(__file__).parents[2] / "examples" / "layers.toml")
    assert [w.name for w in found] == ["max_pool", "avg_pool", "depthwise_conv2d", "mean"]
