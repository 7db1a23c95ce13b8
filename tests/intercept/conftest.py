import pytest

from tests.support.stacks import STACKS


@pytest.fixture(params=STACKS)
def send(request):
    return STACKS[request.param]
