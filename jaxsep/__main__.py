"""`python -m jaxsep`."""

from jaxsep.cli.main import main

main()
