"""`python -m exemplax.launch` is the `exemplax` command."""

from .cli import main

main()
