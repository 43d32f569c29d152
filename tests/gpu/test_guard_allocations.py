"""Each way to allocate fails on a full card, and with the guard waits instead. The test plays the agent."""

import contextlib

import pynvml
import pytest
from cuda.bindings.driver import CUresult

from tests.gpu.harness import GIB, MIB, Worker, fails_with
from tests.gpu.scripted_agent import NO_MORE, ROOM_MADE

OUT_OF_MEMORY = CUresult.CUDA_ERROR_OUT_OF_MEMORY
SIZE, SPARE, LOAN = 256 * MIB, 32 * MIB, 2 * GIB
# What the guard makes of each way's SIZE. Of the others it cannot know the size.
SIZED = dict.fromkeys(
    ["plain", "by_dlsym", "pitched", "stream_ordered", "per_thread_stream", "from_pool"], SIZE
)
SIZED |= {"physical": SIZE, "array": SIZE, "array_3d": SIZE, "mipmaps": SIZE * 5 // 4}
UNSIZED = ["module", "lazily_at_lookup", "lazily_at_global", "lazily_at_launch", "graph", "context"]
# On a real card the driver's own use moves a little between two readings.
ROUGHLY = {"abs": 16 * MIB}


@pytest.fixture(scope="module")
def neighbour(environment):
    with contextlib.closing(Worker(environment)) as worker:
        worker.open_context()
        yield worker


@pytest.fixture
def make_room(neighbour, owner):
    """Fills the card, and gives the function that empties it."""
    addresses = neighbour.fill_card(SPARE)

    def empty():
        while addresses:
            neighbour.cuMemFree(addresses.pop())

    yield empty
    empty()


@pytest.mark.parametrize("way", [*SIZED, *UNSIZED])
def test_an_allocation_on_a_full_card_waits_for_room(script, card, owner, neighbour, make_room, way):
    with fails_with(OUT_OF_MEMORY):
        neighbour.take(way, SIZE)

    owner.begin("take", way, SIZE)
    stream = script.accept()
    assert stream.request()[:3] == (1, card, SIZED.get(way, 0))
    make_room()
    stream.answer(ROOM_MADE)
    freeing = owner.finish()

    assert stream.has_ended()
    if freeing:
        owner.free_handle(*freeing)
        owner.cuCtxSynchronize()  # A pool keeps what is freed until then.


def test_the_first_context_waits_for_room(script, card, guard, spawn, make_room):
    late = spawn(LD_PRELOAD=str(guard))
    late.begin("open_context")
    stream = script.accept()
    assert stream.request()[:3] == (1, card, 0)
    make_room()
    stream.answer(ROOM_MADE)
    assert late.finish()


@pytest.mark.parametrize("way", ["physical", "from_pool"])
def test_the_card_that_is_asked_for_is_the_one_that_the_call_names(script, agent, twin, owner, way):
    script.tell({twin: 0})
    owner.begin("take", way, 1024 * GIB, agent.device_uuids().index(twin))
    stream = script.accept()
    assert stream.request().card == twin
    stream.answer(NO_MORE)
    with fails_with(OUT_OF_MEMORY):
        owner.finish()


def free_figures(worker, card):
    first, second = (worker.query(card, "MemoryInfo", *version) for version in ([], [pynvml.nvmlMemory_v2]))
    return [worker.cuMemGetInfo()[0], first["free"], second["free"], -first["used"], -second["used"]]


def test_an_owner_sees_lent_memory_as_free_while_an_agent_would_give_it_back(script, card, owner, neighbour):
    alone = free_figures(owner, card)
    address = neighbour.cuMemAlloc(GIB)
    script.tell({"GPU-00000000-0000-0000-0000-000000000000": 5 * GIB, card: GIB})
    assert free_figures(owner, card) == pytest.approx(alone, **ROUGHLY)
    assert not script.was_asked()

    script.die()
    assert free_figures(owner, card) == pytest.approx([figure - GIB for figure in alone], **ROUGHLY)
    neighbour.cuMemFree(address)


def test_a_stale_figure_frees_no_more_than_the_card_has(script, card, owner):
    script.tell({card: 2**64 - 1})
    free, total = owner.cuMemGetInfo()
    assert free == total
    assert owner.query(card, "MemoryInfo")["used"] == 0


@pytest.fixture(scope="module")
def borrower(environment, guard):
    variables = {"LD_PRELOAD": str(guard), "SLACKWATER_GPU_LOAN": str(LOAN)}
    with contextlib.closing(Worker(environment | variables)) as worker:
        worker.open_context()
        worker.nvmlInit()
        yield worker


def left(borrower):
    return borrower.cuMemGetInfo()[0]


def test_a_borrowers_card_is_its_loan(borrower, card):
    assert borrower.cuMemGetInfo() == (LOAN - 256 * MIB, LOAN)
    assert borrower.cuDeviceTotalMem(0) == LOAN
    expected = {"total": LOAN, "free": left(borrower), "used": 256 * MIB}
    assert borrower.query(card, "MemoryInfo") == expected
    assert (
        borrower.query(card, "MemoryInfo", pynvml.nvmlMemory_v2).items()
        > (expected | {"reserved": 0}).items()
    )


@pytest.mark.parametrize(("way", "counted"), [*SIZED.items(), ("managed", SIZE)])
def test_a_borrower_is_held_to_its_loan(script, borrower, way, counted):
    before = left(borrower)
    freeing = borrower.take(way, SIZE)
    assert left(borrower) == before - counted
    with fails_with(OUT_OF_MEMORY):
        borrower.take(way, before)
    borrower.free_handle(*freeing)
    borrower.cuCtxSynchronize()
    assert left(borrower) == before
    assert not script.was_asked()


def test_a_full_loan_takes_less_than_the_agent_tolerates(agent, card, borrower):
    address = borrower.cuMemAlloc(left(borrower))
    assert LOAN - 256 * MIB < agent.users(card)[borrower.pid] < LOAN + GIB
    borrower.cuMemFree(address)


def test_released_memory_counts_until_it_is_unmapped(borrower):
    before, (_, handle) = left(borrower), borrower.take("physical", SIZE)
    start = borrower.cuMemAddressReserve(SIZE, 0, 0, 0)
    borrower.cuMemMap(start, SIZE, 0, handle, 0)
    borrower.cuMemRelease(handle)
    assert left(borrower) == before - SIZE
    borrower.cuMemUnmap(start, SIZE)
    assert left(borrower) == before


def test_the_end_of_a_context_returns_its_memory_to_the_loan(borrower):
    before = left(borrower)
    borrower.cuMemAlloc(SIZE)
    created = borrower.cuCtxCreate(None, 0, 0)
    borrower.cuMemAlloc(2 * SIZE)
    borrower.cuCtxDestroy(created)
    borrower.cuDevicePrimaryCtxRetain(0)
    borrower.cuDevicePrimaryCtxRelease(0)
    assert left(borrower) == before - SIZE
    borrower.cuDevicePrimaryCtxReset(0)
    borrower.open_context()
    assert left(borrower) == before


def test_a_borrowers_threads_do_not_pass_the_loan_together(borrower):
    fitting = left(borrower) // (16 * MIB)
    for _ in range(4):
        borrower.in_background("allocate_until_full", 16 * MIB)
    assert sum(borrower.background_results()) == fitting
    borrower.cuDevicePrimaryCtxReset(0)
    borrower.open_context()


def test_a_borrower_waits_while_the_room_of_its_loan_is_taken(borrower, make_room):
    borrower.begin("take", "plain", SIZE)
    assert not borrower.answers_within(0.1)
    make_room()
    borrower.free_handle(*borrower.finish())


def test_the_guard_holds_nothing_open_in_a_borrower(script, guard, borrower):
    script.use_gate(True)
    borrower.free_handle(*borrower.take("plain", SIZE))
    assert borrower.files_in(str(guard.parent)) == {str(guard)}
