"""`python -m cover_fast`, which is also how `torchrun` starts the command."""

from cover_fast.cli import main

main()
