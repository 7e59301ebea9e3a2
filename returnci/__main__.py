"""The entry point of the `returnci` command."""

import gc


def main() -> None:
    # Imports make many objects and no garbage. Collecting while they run, and once more on the
    # way out, takes a fifth of a short command's time.
    gc.set_threshold(500_000)
    from returnci.cli.main import app

    try:
        app(prog_name="returnci")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
