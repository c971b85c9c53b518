"""The checks of `make test-device`. run.py describes them."""
