from dataclasses import replace

from models import command
from models.disco.config import SIZES, SWITCHES


def main() -> None:
    parser = command.make_parser("disco", SWITCHES)
    command.add_preview_options(parser)
    parser.add_argument("--skip-augs", action="store_true", help="do not augment the cutouts")
    args = command.start(parser)
    from models.disco.sample import Sampling

    size = SIZES[args.size]
    size = replace(
        size, steps=args.steps or size.steps, preview_every=args.preview_every or size.preview_every
    )
    job = Sampling(size, args.device, args.slow, args.skip_augs, args.seed, args.out)
    command.run(job, size.steps, args)


if __name__ == "__main__":
    main()
