import pytest

from tuner.targets.hexagon_mlir.allocations import peak_vtcm_bytes

FREE = "tail call void @hexagon_runtime_free_1d_dsp(ptr %p)"


def alloc(size, alignment=128, in_vtcm="true", name="hexagon_runtime_alloc_1d_dsp"):
    return f"%p = tail call ptr @{name}(i32 {size}, i64 {alignment}, i1 {in_vtcm})"


def function(*lines):
    body = "\n".join(line if ":" in line else f"  {line}" for line in lines)
    return f"define void @kernel(ptr %0) #0 {{\n{body}\n}}\n"


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (alloc(1), 128),
        (alloc(2047), 2048),
        (alloc(2049), 4096),
        (alloc(130, alignment=2048), 2048),
        (alloc(4096, in_vtcm="false"), 0),
        (alloc("noundef 4096", "noundef 128", "noundef zeroext true"), 4096),
        (alloc(4096, name="hexagon_runtime_alloc_1d"), 4096),
    ],
)
def test_sizes_are_rounded_as_the_pool_rounds_them(call, expected):
    assert peak_vtcm_bytes(function(call, "ret void"), "kernel") == expected


def test_workspaces_that_follow_each_other_count_once_whatever_the_order_of_blocks():
    ir = function(
        *("entry:", alloc(65536), "br label %first"),
        *("done:  ; preds = %last", FREE, "ret void"),
        *("first:", alloc(8192), "br label %5"),
        *("second:", alloc(16384), "br label %last"),
        *("5:", "br i1 %c, label %5, label %between"),
        *("last:", FREE, "br i1 %c, label %first, label %done"),
        *("between:", FREE, "br label %second"),
    )
    assert peak_vtcm_bytes(ir, "kernel") == 65536 + 16384


def test_the_linked_runtime_is_not_counted():
    runtime = "define hidden ptr @hexagon_runtime_alloc_1d_dsp(i32 %0, i64 %1, i1 %2) {\n  ret ptr null\n}\n"
    runtime += function(alloc("%size"), "ret void").replace("@kernel", "@hexkl_matmul_f16f16_f32")
    kernel = function(alloc(2048), alloc(2048), "ret void")
    assert peak_vtcm_bytes(runtime + kernel + runtime, "kernel") == 4096


def test_output_that_lacks_the_kernel_is_not_taken_to_need_nothing():
    with pytest.raises(ValueError, match="does not define other"):
        peak_vtcm_bytes(function(alloc(2048), "ret void"), "other")


def test_a_size_that_is_not_constant_is_refused_and_not_guessed():
    with pytest.raises(ValueError, match="no constant size"):
        peak_vtcm_bytes(function(alloc("%size"), "ret void"), "kernel")
