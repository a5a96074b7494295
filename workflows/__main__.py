"""`python -m rankline.workflows` is the `rankline` command."""

from .cli import main

if __name__ == "__main__":
    main()
