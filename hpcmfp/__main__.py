import sys

from hpcmfp.cli import program

if __name__ == "__main__":
    sys.exit(program())
