import pytest

pytest.register_assert_rewrite(f"{__package__}.support")

from .actor import Actor, link  # noqa: E402


@pytest.fixture
def start():
    """Starts an actor with the given settings, and ends it with the test."""
    actors = []

    def start_actor(prepare=None, **settings):
        actors.append(Actor(settings, prepare))
        return actors[-1]

    yield start_actor
    for actor in actors:
        actor.kill()


@pytest.fixture
def pair(start):
    first, second = start(), start()
    link(first, second)
    return first, second


@pytest.fixture(params=["live", "dumps"])
def inputs(request, tmp_path):
    """Turns actors into ucx_doctor's arguments: their ids, or dumps that they write now."""

    def arguments(*actors):
        if request.param == "live":
            return actors
        for actor in actors:
            actor.dump(tmp_path / "%p.dump")
        return [tmp_path / f"{actor.pid}.dump" for actor in actors]

    return arguments
