from dataclasses import replace

from models import command
from models.neus.config import SIZES, SWITCHES


def main() -> None:
    parser = command.make_parser("neus", SWITCHES)
    command.add_preview_options(parser)
    parser.add_argument(
        "--forward-only", action="store_true", help="no backward pass and no optimizer"
    )
    args = command.start(parser)
    from models.neus.train import Training

    size = SIZES[args.size]
    size = replace(size, preview_every=args.preview_every or size.preview_every)
    job = Training(size, args.device, args.slow, args.forward_only, args.seed, args.out)
    command.run(job, args.steps or size.steps, args)


if __name__ == "__main__":
    main()
