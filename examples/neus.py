"""NeuS: tensors made on the CPU, and a stall every few steps that no line causes.

python examples/neus.py
"""

import argparse

import case_study

NEEDS_GPU = (
    "Needs a GPU: cpu-tensors and host-pixels. On the CPU both variants make their tensors in the "
    "same place, so expect no difference there."
)


def show_stalls(args: argparse.Namespace) -> None:
    if case_study.find_python("oneflow") is None:
        case_study.say("The periodic stall needs OneFlow, and no GPU: see docs/devices.md.")
        return
    setup = case_study.choose_setup(args, "oneflow")
    for title, name, steps, sync in (
        ("Forward only on OneFlow, never reading a value", "queued", args.stall_steps, False),
        ("The same under --sync-each-step", "synced", args.stall_steps // 3 + 1, True),
    ):
        case_study.say(f"== {title}")
        options = ["--forward-only", "--steps", str(steps)]
        run = case_study.record(setup, "neus", name, *options, sync=sync)
        print(flush=True)
        case_study.stepprof("report", run)


def main() -> None:
    parser = case_study.make_parser(__doc__, slow="cpu-tensors,host-pixels", steps=60)
    parser.add_argument("--only", choices=["placement", "stalls"], help="run one of the two parts")
    parser.add_argument("--stall-steps", type=int, default=150, help="default: %(default)s")
    args = parser.parse_args()
    if args.only != "stalls":
        case_study.compare_variants(args, "neus", NEEDS_GPU)
    if args.only != "placement":
        show_stalls(args)


if __name__ == "__main__":
    main()
