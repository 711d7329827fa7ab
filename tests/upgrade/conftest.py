"""Tests of this version against the last release. ./dev upgrade-test runs them."""

import itertools

import pytest
from kept_stores import Store


@pytest.fixture(params=["sqlite", "postgres"], scope="module")
def engine(request):
    return request.param


@pytest.fixture
def new_store(request, engine, processes, tmp_path):
    """Gives an empty Store at each call."""
    if engine == "postgres":
        return lambda: Store(processes, request.getfixturevalue("postgres").new_database())
    numbers = itertools.count()
    return lambda: Store(processes, tmp_path / f"store-{next(numbers)}")
