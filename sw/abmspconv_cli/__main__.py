"""`python -m abmspconv_cli`, for when the command is not on the PATH."""

from abmspconv_cli.main import main

main()
