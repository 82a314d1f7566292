"""System packages that tests need. `make setup` installs them where it may."""

import os

import pytest


def need(is_present, packages):
    if not is_present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {packages}")
