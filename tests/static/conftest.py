"""Fixtures for the checks of the layout, the contract, the schema and the manual."""

import pytest

from lab.controller import Controller


@pytest.fixture
def gpuform(tmp_path):
    """A controller in an empty folder, after `gpuform init`."""
    controller = Controller(tmp_path, tmp_path / "cache")
    controller("init")
    return controller
