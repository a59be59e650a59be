"""What the device ran, from traces and exports that the tests write, and from real ones."""

import io
import json

import pytest

import stepprof
from stepprof.analysis.comparison import compare_reports
from stepprof.features.work.kernels.kinds import Arithmetic, arithmetic_of, kind_of
from stepprof.features.work.kernels.names import short_name
from stepprof.features.work.kernels.operations import count_operations
from stepprof.recording.kernels import KernelCalls, Operands
from stepprof.render.comparison import render_text
from tests.importers.traces.programs import AUTOGRAD, MAIN, Program, write_export

SGEMM, HGEMM = "ampere_sgemm_128x64_nn", "ampere_bf16_s16816gemm_bf16_128x128_ldg8_f2f_nn"
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
TO_NHWC = "void cudnn::ops::nchwToNhwcKernel<float, float, float, false, true>(float const*)"
SHAPES = {"Input Dims": [[1000, 2000], [2000, 3000]], "Input type": ["float", "float"]}


def device_bound(product=SGEMM, product_us=6000, more=(), card="NVIDIA A100-SXM4-40GB"):
    program = Program()
    for _ in program.steps(6):
        program.launch(product_us, kernel=product, **SHAPES)
        program.launch(1000, "aten::add", ADD)
        for length, op, kernel in more:
            program.launch(length, op, kernel)
        with program.span("Optimizer.step#SGD.step"):
            program.launch(1000, "aten::add_", ADD)
        program.sync()
    program.card = card
    return program


def save(program, path, rank=None):
    document = program.document(rank)
    document["deviceProperties"][0]["name"] = getattr(program, "card", "Test GPU")
    path.write_text(json.dumps(document))
    return path


def report_of(program, folder):
    return stepprof.analyze(save(program, folder / "trace.json"))


def work_of(program, folder):
    return report_of(program, folder).to_dict()["work"]


def text_of(report, **options):
    text = io.StringIO()
    report.print(text, **options)
    return " ".join(text.getvalue().split())


def test_float32_products_are_named_with_their_rate(tmp_path):
    report = report_of(device_bound(), tmp_path)
    work = report.to_dict()["work"]
    shares = {kind: share for kind, share in work["by_kind"].items() if share}
    assert shares == pytest.approx({"matmul": 0.75, "elementwise": 0.125, "optimizer": 0.125})
    top = work["kernels"][0]
    assert (top["name"], top["kind"], top["op"], top["calls"]) == (SGEMM, "matmul", "aten::mm", 6)
    assert top["seconds"] == pytest.approx(0.036)
    assert top["flops_per_s"] == pytest.approx(2e12)
    assert work["tensor_core_share"] == 0
    assert "float32, 2 TFLOP/s, no tensor cores" in text_of(report)
    assert "Nothing stands out" not in text_of(report)


@pytest.mark.parametrize(("kernel", "share"), [(HGEMM, 1), ("my_own_kernel", None)])
def test_the_tensor_cores_share_is_unknown_for_a_custom_kernel(tmp_path, kernel, share):
    report = report_of(device_bound(kernel), tmp_path)
    work = report.to_dict()["work"]
    assert (work["tensor_core_share"], work["kernels"][0]["kind"]) == (share, "matmul")
    assert ("tensor cores unknown" in text_of(report)) == (share is None)


def test_an_export_gives_the_same_kinds_and_the_sizes_of_emit_nvtx(tmp_path):
    program = device_bound()
    expected = work_of(program, tmp_path)["by_kind"]
    for event in program.events:
        if event["name"] == "aten::mm":
            event["cat"] = "user_annotation"
            event["name"] += ", op_id = 7, sizes = [[1000, 2000], [2000, 3000]], input_op_ids = []"
    write_export(tmp_path / "run.sqlite", program)
    work = stepprof.analyze(tmp_path / "run.sqlite").to_dict()["work"]
    assert work["by_kind"] == pytest.approx(expected)
    assert work["kernels"][0]["flops_per_s"] == pytest.approx(2e12)


def test_a_backward_kernel_has_the_line_and_module_of_its_forward_op(tmp_path):
    program = Program()
    for step in program.steps(3):
        with program.function("train.py(1): main"):
            for number, (name, line) in enumerate([("Encoder", 10), ("Head", 20)]):
                with (
                    program.function(f"nn.Module: {name}_0"),
                    program.function(f"model.py({line}): forward"),
                ):
                    program.launch(100, kernel=name, **{"Sequence number": 2 * step + number})
            program.thread = AUTOGRAD
            node = "autograd::engine::evaluate_function: MmBackward0"
            with program.span(node, "cpu_op", **{"Sequence number": 2 * step}):
                program.launch(900, kernel="backward")
            program.thread = MAIN
            program.sync()
    kernels = work_of(program, tmp_path)["kernels"]
    assert {each["name"]: (each["module"], each["site"]["line"]) for each in kernels} == {
        "Encoder": ("Encoder_0", 10),
        "Head": ("Head_0", 20),
        "backward": ("Encoder_0", 10),
    }


def test_layout_conversions_and_runs_of_tiny_kernels_are_counted(tmp_path):
    tiny = (2, "aten::add", ADD)
    more = [*[tiny] * 12, (2000, "aten::cudnn_convolution", TO_NHWC), *[tiny] * 9]
    report = report_of(device_bound(more=more), tmp_path)
    work = report.to_dict()["work"]
    assert work["layout_conversions"]["seconds"] == pytest.approx(6 * 0.002)
    assert work["tiny_kernels"]["calls"] == 6 * 12
    text = text_of(report, full=True)
    assert "NHWC takes 20%" in text
    assert "48% of the kernels come in runs" in text


def test_without_a_device_ops_get_the_table_by_their_own_time(tmp_path):
    program = Program()
    for _ in program.steps(3):
        with program.span("aten::linear", "cpu_op"), program.span("aten::mm", "cpu_op", **SHAPES):
            program.idle(2000)
            program.pause("aten::copy_", 1000, "cpu_op")
            program.idle(1000)
        program.pause("aten::relu", 1000, "cpu_op")
    work = work_of(program, tmp_path)
    shares = {kind: share for kind, share in work["by_kind"].items() if share}
    assert shares == pytest.approx({"matmul": 0.6, "copy": 0.2, "elementwise": 0.2})
    assert (work["kernels"][0]["name"], work["kernels"][0]["op"]) == ("aten::mm", "aten::linear")
    assert work["kernels"][0]["flops_per_s"] == pytest.approx(3e12)
    assert work["tensor_core_share"] is None


def test_communication_that_nothing_hides_is_a_finding_and_no_work(tmp_path):
    program = device_bound(more=[(12_000, "c10d::allreduce_", ALL_REDUCE)])
    report = report_of(program, tmp_path).to_dict()
    (finding,) = report["findings"]
    assert (finding["cause"], finding["pattern"]) == ("communication", "every_step")
    assert finding["lost_s"] == pytest.approx(6 * 0.012)
    assert report["bound_by"] == "communication"
    assert report["steps"]["device_median_s"] == pytest.approx(0.008)


def test_communication_beside_a_product_is_no_finding(tmp_path):
    program = device_bound()
    for event in [each for each in program.events if each["name"] == SGEMM]:
        program.add("kernel", ALL_REDUCE, event["ts"], event["dur"])
    report = report_of(program, tmp_path).to_dict()
    assert (report["findings"], report["bound_by"]) == ([], "device")
    assert report["work"]["by_kind"]["communication"] == pytest.approx(6 / 14)


def test_with_every_rank_the_wait_for_a_slower_one_is_no_communication(tmp_path):
    for rank, (product_us, wait_us) in enumerate([(6000, 9000), (12_000, 3000)]):
        program = device_bound(SGEMM, product_us, [(wait_us, "c10d::allreduce_", ALL_REDUCE)])
        save(program, tmp_path / f"rank{rank}.json", rank)
    findings = stepprof.analyze(tmp_path).findings
    (lost_s,) = (each.lost_s for each in findings if each.cause == "communication")
    assert lost_s == pytest.approx(6 * 0.003)


@pytest.mark.parametrize("name", ["sqlite", "stats.txt"])
def test_a_report_says_that_it_cannot_see_into_graphs(recordings, name):
    for stem, is_hidden in (("cs336_2.7B_cudagraph", True), ("cs336_2.7B", False)):
        text = text_of(stepprof.analyze(recordings / f"nsys/{stem}.{name}"))
        assert ("--cuda-graph-trace=node" in text) == is_hidden


TF32_GEMM = "cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_32x4_nn_align4>"
A100, PLAIN_TOO = "NVIDIA A100-SXM4-40GB", [(2000, "aten::mm", SGEMM)]


@pytest.mark.parametrize(
    ("product", "more", "card", "changes"),
    [
        (SGEMM, [], A100, {"bf16", "tf32"}),
        (SGEMM, [], "A card that is in no table", {"bf16", "tf32"}),
        (SGEMM, [], "NVIDIA GeForce RTX 4090", {"bf16"}),
        (TF32_GEMM, PLAIN_TOO, A100, {"bf16"}),
        ("volta_sgemm_64x64_nn", [], "Tesla V100-SXM2-16GB", {"bf16"}),
        ("maxwell_sgemm_128x64_nn", [], "Tesla P100-PCIE-16GB", set()),
        ("Cijk_Alik_Bljk_SB_MT64x16x32_MI16x16x1_SN", [], "AMD Instinct MI300X", {"bf16"}),
        (HGEMM, [], A100, set()),
        (HGEMM, [(1000, "aten::cudnn_convolution", TO_NHWC)], A100, {"channels_last"}),
        (HGEMM, [(100, "aten::cudnn_convolution", TO_NHWC)], A100, set()),
        ("my_own_kernel", [], A100, set()),
    ],
)
def test_what_is_worth_trying_follows_the_kernels(tmp_path, product, more, card, changes):
    report = report_of(device_bound(product, more=more, card=card), tmp_path)
    found = report.to_dict()["worth_trying"]
    assert {each["change"] for each in found} == changes
    assert all(0 < each["at_most_s"] < report.normal_step.seconds for each in found)
    assert ("GradScaler" in text_of(report)) == ("V100" in card)


def test_nothing_is_worth_trying_while_the_device_idles(tmp_path):
    program = Program()
    for _ in program.steps(6):
        program.launch(1000, kernel=SGEMM)
        program.idle(5000)
    assert report_of(program, tmp_path).to_dict()["worth_trying"] == []


def test_a_trace_without_steps_gets_advice_and_no_bound(tmp_path):
    program = Program()
    for _ in range(6):
        program.launch(1000, kernel=SGEMM)
    report = report_of(program, tmp_path)
    found = report.to_dict()["worth_trying"]
    assert {each["change"]: each["at_most_s"] for each in found} == {"bf16": None, "tf32": None}
    assert "take 100% of kernel time" in text_of(report)


def test_compare_says_which_kinds_and_kernels_changed(tmp_path):
    before = save(device_bound(), tmp_path / "before.json")
    after = save(device_bound(HGEMM, 1500), tmp_path / "after.json")
    comparison = compare_reports([stepprof.analyze(before)], [stepprof.analyze(after)])
    changes = {
        (each["kind"], each["name"]): (each["before"], each["after"])
        for each in comparison.to_dict()["changes"]
        if each["unit"] == "seconds" and each["kind"].startswith("kernel")
    }
    assert changes == {
        ("kernel_kind", "matmul time"): pytest.approx((0.006, 0.0015)),
        ("kernel", f"{SGEMM} time"): pytest.approx((0.006, 0)),
        ("kernel", f"{HGEMM} time"): pytest.approx((0, 0.0015)),
    }
    assert "Kind of kernel" in render_text(comparison)


@pytest.mark.parametrize("shapes", ["[[1, 2]", 7, [[-1, 2], [2, "x"]], [[2**70, 2], [2, 2]], [[3]]])
def test_shapes_that_make_no_sense_give_no_rate(tmp_path, shapes):
    program = Program()
    program.launch(100, kernel=SGEMM, **{"Input Dims": shapes})
    assert work_of(program, tmp_path)["kernels"][0]["flops_per_s"] is None


IMAGES, FILTERS, RESULT = (8, 6, 32, 32), (12, 3, 3, 3), (8, 12, 16, 16)
ONE_PASS = 2 * 8 * 12 * 16 * 16 * 3 * 3 * 3
STRIDED = ("[2, 2]", "[1, 1]", "[1, 1]")
HEADS = (2, 4, 128, 64)


@pytest.mark.parametrize(
    ("op", "shapes", "scalars", "count"),
    [
        ("addmm", [(7,), (3, 5), (5, 7)], [], 2 * 3 * 5 * 7),
        ("bmm", [(2, 3, 5), (2, 5, 7)], [], 2 * 2 * 3 * 5 * 7),
        ("mv", [(3, 5), (5,)], [], 2 * 3 * 5),
        ("convolution", [IMAGES, FILTERS], [*[""] * 3, *STRIDED, "False"], ONE_PASS),
        ("convolution", [RESULT, FILTERS], [*[""] * 3, *STRIDED, "True"], ONE_PASS),
        ("convolution", [IMAGES, FILTERS], [], None),
        (
            "convolution_backward",
            [RESULT, IMAGES, FILTERS],
            [*[""] * 4, *STRIDED, "False", "[0, 0]", "2", "[False, True, True]"],
            ONE_PASS,
        ),
        (
            "_scaled_dot_product_flash_attention",
            [HEADS] * 3,
            ["", "", "", "0.", "True", "False", ""],
            2 * 2 * 4 * 128 * 128 * 64,
        ),
        (
            "_scaled_dot_product_efficient_attention",
            [HEADS] * 3,
            ["", "", "", "", "True", "0.", "False", ""],
            4 * 2 * 4 * 128 * 128 * 64,
        ),
    ],
)
def test_operations_are_counted_from_shapes(op, shapes, scalars, count):
    assert count_operations(Operands(f"aten::{op}", tuple(shapes), (), tuple(scalars))) == count


@pytest.mark.parametrize(
    ("name", "op", "kind"),
    [
        ("volta_sgemm_64x64_nt", "aten::conv2d", "convolution"),
        ("nvjet_tst_128x256_64x4_2x1_v_bz_coopA_NTN", "", "matmul"),
        ("void pytorch_flash::flash_fwd_kernel<Flash_fwd_kernel_traits<64> >()", "", "attention"),
        ("triton_poi_fused_addmm_convolution_gelu_3", "", "elementwise"),
        ("triton_red_fused_native_layer_norm_1", "", "normalisation"),
        ("triton_tem_fused_mm_0", "", "matmul"),
        ("void fbgemm_gpu::permute_2D_data_kernel<int>()", "fbgemm::permute_2D", "other"),
        ("void at::native::elementwise_kernel<128, f::{lambda(float)#1}>()", "", "elementwise"),
        ("void at::native::elementwise_kernel<direct_copy_kernel_cuda>()", "aten::to", "copy"),
        ("void at::native::reduce_kernel<512, 1>()", "aten::sum", "reduction"),
        ("void at::native::multi_tensor_apply_kernel<T>()", "", "optimizer"),
        ("my_own_kernel", "", "other"),
    ],
)
def test_kinds(name, op, kind):
    assert kind_of(KernelCalls(name, 1, 1.0, op)) == kind


@pytest.mark.parametrize(
    ("name", "arithmetic"),
    [
        ("cutlass::Kernel2<cutlass_80_simt_sgemm_128x64_8x5_nt_align1>", Arithmetic.FLOAT32),
        ("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_tilesize128x64x8_ffma", Arithmetic.FLOAT32),
        ("void cudnn::detail::dgrad_engine<float, 512, 6>()", Arithmetic.FLOAT32),
        ("cutlass::Kernel<cutlass_80_tensorop_s1688gemm_64x64_32x4_nn_align4>", Arithmetic.TF32),
        ("sm90_xmma_gemm_f32f32_tf32f32_f32_tn_n_tilesize128x128x32", Arithmetic.TF32),
        ("cutlass_75_tensorop_s1688gemm_f16_128x128_tn_align8", Arithmetic.TENSOR),
        ("volta_fp16_s884gemm_fp16_128x128_ldg8_f2f_nn", Arithmetic.TENSOR),
        ("volta_fp16_sgemm_fp16_128x32_nn", Arithmetic.PLAIN),
        ("Cijk_Alik_Bljk_BBS_BH_MT256x128x64_MI32x32x1_SN", Arithmetic.TENSOR),
        ("Cijk_Alik_Bljk_SB_Bias_MT64x16x32_MI16x16x1_SN", Arithmetic.MATRIX_FLOAT32),
        ("triton_tem_fused_mm_0", Arithmetic.UNKNOWN),
        (TO_NHWC, None),
    ],
)
def test_how_a_kernel_multiplies(name, arithmetic):
    assert arithmetic_of(name) is arithmetic


def test_a_short_name_says_which_elementwise_op_it_is():
    assert [short_name(each) for each in (ADD, TO_NHWC, "aten::mm", "<")] == [
        "CUDAFunctor_add",
        "nchwToNhwcKernel",
        "aten::mm",
        "<",
    ]


REAL = {
    "kineto/rocm_mi300_resnet_with_stack.json.gz": (
        {"communication": 0.71, "convolution": 0.10, "normalisation": 0.09},
        1,
        0.0553,
    ),
    # Its other 25% are products and FBGEMM's embedding lookups, which multiply no matrices.
    "kineto/hta_2rank/rank-0.json.gz": ({"communication": 0.65}, 0.8, 0.336),
    "kineto/old_resnet50_workers4.json.gz": (
        {"convolution": 0.66, "normalisation": 0.16, "elementwise": 0.13},
        0,
        0,
    ),
    "nsys/cs336_fwd_bwd_nvtx_steps.sqlite": (
        {"matmul": 0.53, "elementwise": 0.31, "copy": 0.07, "optimizer": 0.05},
        0,
        0,
    ),
}


@pytest.mark.parametrize("name", REAL)
def test_real_traces_agree_with_an_independent_count(recordings, name):
    kinds, tensor_core_share, exposed_s = REAL[name]
    report = stepprof.analyze(recordings / name)
    work = report.to_dict()["work"]
    assert {kind: work["by_kind"][kind] for kind in kinds} == pytest.approx(kinds, abs=0.03)
    assert work["tensor_core_share"] == pytest.approx(tensor_core_share, abs=0.03)
    assert report.timeline.kernels.exposed_s == pytest.approx(exposed_s, rel=0.01)
    assert any(each.cause == "communication" for each in report.findings) == bool(exposed_s)
    if "hta" in name:
        assert work["product_flops_per_s"] == pytest.approx(21e12, rel=0.03)
