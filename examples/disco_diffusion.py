"""Disco diffusion: a resize that reads four values from the device on every call.

python examples/disco_diffusion.py
"""

import case_study

NEEDS_GPU = (
    "Needs a GPU, or OneFlow: the cost of .item(). PyTorch on the CPU queues nothing, so a read "
    "waits for nothing there, and the variants differ only in the padding that the slow one makes."
)


def main() -> None:
    parser = case_study.make_parser(__doc__, slow="item-resize,previews", steps=40)
    case_study.compare_variants(parser.parse_args(), "disco", NEEDS_GPU)


if __name__ == "__main__":
    main()
