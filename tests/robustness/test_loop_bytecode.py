"""Loops are read from bytecode, which each version of Python lays out differently."""

import asyncio
import contextlib
import sys

import pytest

from stepprof.capture.core.stacks.sites import Sites


def with_continue(at):
    at(0)
    for turn in range(3):
        at(1)
        if turn == 1:
            continue
        at(1)
    at(0)


def endless(at):
    turn = 0
    while True:
        at(1)
        turn += 1
        if turn == 1:
            continue
        if turn == 3:
            break
        at(1)
    at(0)


def nested(at):
    left = [1, 2]
    while left:
        at(1)
        for _ in range(left.pop()):
            at(2)
        at(1)
    at(0)


def handler_at_the_end(at):
    for turn in range(2):
        try:
            with contextlib.nullcontext():
                at(1 // turn)
        except ZeroDivisionError:
            at(1)
    at(0)


def handlers_and_no_loop(at):
    with contextlib.nullcontext():
        at(0)
    try:
        raise KeyError
    except KeyError:
        at(0)
    at(0)


def comprehension(at):
    [at(1) for _ in range(2)]
    at(0)


def awaiting(at):
    async def batches():
        yield await asyncio.sleep(0)

    async def train():
        await asyncio.sleep(0)
        at(0)
        async for _ in batches():
            await asyncio.sleep(0)
            at(1)
        at(0)

    # Driven by hand, because an event loop is a loop too.
    coroutine = train()
    with contextlib.suppress(StopIteration):
        coroutine.send(None), coroutine.send(None), coroutine.send(None), coroutine.send(None)


SHAPES = [with_continue, endless, nested, handler_at_the_end, handlers_and_no_loop, comprehension]


@pytest.mark.parametrize("program", [*SHAPES, awaiting])
def test_each_line_is_in_as_many_loops_as_the_source_says(program):
    sites, depths = Sites(frozenset(Sites().at(sys._getframe()).place().loops)), []
    program(
        lambda expected: depths.append((expected, len(sites.at(sys._getframe()).place().loops)))
    )
    assert len(depths) > 2
    assert [found for _, found in depths] == [expected for expected, _ in depths]
