"""`python -m tilecl` is the `tilecl` command."""

from tilecl.cli import main

if __name__ == "__main__":
    main()
