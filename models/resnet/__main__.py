from models import command

SWITCHES = {"print-loss": "read and print the loss in every step"}
SIZES = {"small": (2, 64, 10), "published": (16, 224, 50)}  # batch size, image size, steps


def main() -> None:
    args = command.start(command.make_parser("resnet", SWITCHES))
    from models.resnet.train import Training

    batch_size, image_size, steps = SIZES[args.size]
    job = Training(batch_size, image_size, args.device, args.slow, args.seed)
    command.run(job, args.steps or steps, args)


if __name__ == "__main__":
    main()
